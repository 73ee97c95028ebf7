//! Builds the built-in relay module for WebAssembly, to be embedded in the gateway.

use std::fs;

fn main() {
    let core = weir_relay_builder::build("weir-relay-component", &["relay-wasm/component"]);
    let mut encoder = wit_component::ComponentEncoder::default()
        .validate(true)
        .module(&fs::read(core).expect("the module was built"))
        .expect("the module has the relay's interface");
    let component = encoder.encode().expect("the module makes a component");
    fs::write(weir_relay_builder::out_dir().join("relay.wasm"), component).expect("OUT_DIR is writable");
}
