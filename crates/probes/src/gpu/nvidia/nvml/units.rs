//! S-class units: enclosures that hold several GPUs and have sensors of their own.

use model::device_status::Properties;
use nvml_wrapper::enum_wrappers::unit::FanState;
use nvml_wrapper::enums::unit::{LedState, TemperatureReading};
use nvml_wrapper::{Nvml, Unit};

pub fn describe(nvml: &Nvml) -> Vec<Properties> {
    let describe = |index| {
        let mut properties = Properties::default();
        properties.group("Unit");
        properties.number("unit_index", Some(index));
        match nvml.unit_by_index(index) {
            Ok(unit) => fill(&unit, &mut properties),
            Err(error) => properties.text("unit_error", Some(error.to_string())),
        }
        properties
    };
    (0..nvml.unit_count().unwrap_or(0).min(64)).map(describe).collect()
}

fn fill(unit: &Unit, properties: &mut Properties) {
    let info = unit.info().ok();
    properties.text("unit_name", info.as_ref().map(|info| info.name.clone()));
    properties.text("unit_id", info.as_ref().map(|info| info.id.clone()));
    properties.text("unit_serial", info.as_ref().map(|info| info.serial.clone()));
    properties.text("unit_firmware", info.map(|info| info.firmware_version));
    let uuids =
        unit.devices().ok().map(|gpus| gpus.iter().filter_map(|gpu| gpu.uuid().ok()).collect::<Vec<_>>());
    properties.text("unit_gpus", uuids.map(|uuids| uuids.join(" ")));
    let led = unit.led_state().ok().map(|led| match led {
        LedState::Green => "green".to_owned(),
        LedState::Amber(cause) => format!("amber: {cause}"),
    });
    properties.text("unit_led", led);
    let supply = unit.psu_info().ok();
    properties.number("unit_power_watts", supply.as_ref().map(|supply| supply.power_draw));
    properties.number("unit_supply_volts", supply.as_ref().map(|supply| supply.voltage));
    properties.number("unit_supply_amperes", supply.as_ref().map(|supply| supply.current));
    properties.text("unit_supply_state", supply.map(|supply| supply.state));
    for (name, sensor) in [
        ("intake", TemperatureReading::Intake),
        ("exhaust", TemperatureReading::Exhaust),
        ("board", TemperatureReading::Board),
    ] {
        properties.number(format!("unit_{name}_celsius"), unit.temperature(sensor).ok());
    }
    if let Ok(fans) = unit.fan_info() {
        for (index, fan) in (0..fans.count).zip(fans.fans) {
            properties.number(format!("unit_fan{index}_rpm"), Some(fan.speed));
            properties.flag(format!("unit_fan{index}_failed"), Some(fan.state == FanState::Failed));
        }
    }
}
