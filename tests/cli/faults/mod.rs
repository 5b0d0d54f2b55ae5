//! What is promised under each fault.
