//! The present state of a node's devices, as `devices` shows it.

use serde::{Serialize, Serializer};
use serde_with::skip_serializing_none;

use crate::GpuIdentity;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Value {
    /// In the base unit that the property's name ends in.
    Number(f64),
    Flag(bool),
    Text(String),
}

#[derive(Clone, Debug)]
pub struct Property {
    pub group: &'static str,
    pub name: String,
    pub value: Option<Value>,
}

/// Properties in the order of display. JSON leaves out those that are unavailable.
#[derive(Clone, Debug, Default)]
pub struct Properties {
    group: &'static str,
    list: Vec<Property>,
}

impl Properties {
    /// Starts the group that the following properties belong to.
    pub fn group(&mut self, heading: &'static str) {
        self.group = heading;
    }

    pub fn number(&mut self, name: impl Into<String>, value: Option<impl Into<f64>>) {
        self.push(name.into(), value.map(|value| Value::Number(value.into())));
    }

    pub fn flag(&mut self, name: impl Into<String>, value: Option<bool>) {
        self.push(name.into(), value.map(Value::Flag));
    }

    pub fn text(&mut self, name: impl Into<String>, value: Option<String>) {
        self.push(name.into(), value.map(Value::Text));
    }

    fn push(&mut self, name: String, value: Option<Value>) {
        self.list.push(Property { group: self.group, name, value });
    }

    pub fn all(&self) -> &[Property] {
        &self.list
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.list.iter().find(|property| property.name == name)?.value.as_ref()
    }
}

impl Serialize for Properties {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.list.iter().filter_map(|one| Some((&one.name, one.value.as_ref()?))))
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize)]
pub struct System {
    pub driver_version: Option<String>,
    pub nvml_version: Option<String>,
    pub cuda_version: Option<String>,
    /// S-class enclosures.
    pub units: Vec<Properties>,
}

#[derive(Clone, Debug, Default)]
pub struct BoardStatus {
    pub board: Properties,
    /// In the order of the inventory's slices.
    pub slices: Vec<Properties>,
}

/// A board or a slice.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize)]
pub struct DeviceStatus {
    #[serde(flatten)]
    pub identity: GpuIdentity,
    /// Why it could not be read.
    pub error: Option<String>,
    pub values: Properties,
}

#[derive(Clone, Debug, Serialize)]
pub struct NodeStatus {
    pub node: String,
    #[serde(flatten)]
    pub system: System,
    /// Each board is followed by its slices.
    pub gpus: Vec<DeviceStatus>,
}
