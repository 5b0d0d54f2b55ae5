//! Manual pages, made from the command line and the catalogue.
