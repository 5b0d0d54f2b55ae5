//! Several drivers as one.

use std::sync::Arc;

use model::device_status::System;

use super::{Board, Driver, GpuError};

/// The boards of each driver follow those of the one before.
pub struct Joined(pub Vec<Arc<dyn Driver>>);

impl Driver for Joined {
    fn board_count(&self) -> u32 {
        self.0.iter().map(|driver| driver.board_count()).sum()
    }

    fn board(&self, mut index: u32) -> Result<Box<dyn Board + '_>, GpuError> {
        for driver in &self.0 {
            match index.checked_sub(driver.board_count()) {
                Some(later) => index = later,
                None => return driver.board(index),
            }
        }
        Err(GpuError::Lost)
    }

    /// That of the first driver that has boards and names its version.
    fn system(&self) -> System {
        let mut systems =
            self.0.iter().filter(|driver| driver.board_count() > 0).map(|driver| driver.system());
        systems.find(|system| system.driver_version.is_some()).unwrap_or_default()
    }
}

/// The boards of a driver that could not be opened. They keep their numbers beside another driver's.
pub struct Unusable {
    pub count: u32,
    pub error: GpuError,
}

impl Driver for Unusable {
    fn board_count(&self) -> u32 {
        self.count
    }

    fn board(&self, _: u32) -> Result<Box<dyn Board + '_>, GpuError> {
        Err(self.error.clone())
    }
}
