//! The built-in relay module. A custom one is this line with another decoder.

weir_relay::export_module!(weir_relay::payload::BuiltIn);
