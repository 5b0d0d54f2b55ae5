//! nvidia-smi logs as people really have them.
