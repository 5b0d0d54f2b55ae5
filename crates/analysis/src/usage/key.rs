//! What a row of totals can stand for.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use model::sums::Labels;

use crate::calendar::Unit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Key {
    User,
    Account,
    Partition,
    Node,
    Model,
    Finding,
    Day,
    Week,
    Month,
    Cluster,
}

impl Key {
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Account => "account",
            Self::Partition => "partition",
            Self::Node => "node",
            Self::Model => "model",
            Self::Finding => "finding",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Cluster => "cluster",
        }
    }

    pub fn unit(self) -> Option<Unit> {
        match self {
            Self::Day => Some(Unit::Day),
            Self::Week => Some(Unit::Week),
            Self::Month => Some(Unit::Month),
            _ => None,
        }
    }

    pub(crate) fn value(self, labels: &Labels, time: Timestamp, zone: &TimeZone) -> Option<String> {
        let value = match self {
            Self::User => labels.user.clone().or(labels.uid.map(|uid| uid.to_string())),
            Self::Account => labels.account.clone(),
            Self::Partition => labels.partition.clone(),
            Self::Node => labels.node.clone(),
            Self::Model => labels.model.clone(),
            Self::Finding => labels.finding.clone(),
            Self::Day | Self::Week | Self::Month => self.unit().map(|unit| unit.label(time, zone)),
            Self::Cluster => Some(labels.cluster.clone()),
        };
        value.filter(|value| !value.is_empty())
    }
}
