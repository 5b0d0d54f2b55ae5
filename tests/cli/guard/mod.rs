//! Users' text, file modes and `doctor`.
