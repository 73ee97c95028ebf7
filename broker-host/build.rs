//! Builds the built-in relay module for WebAssembly, to be embedded in the gateway.

use std::{env, fs};

fn main() {
    let embedded = weir_relay_builder::out_dir().join("relay.wasm");
    // A component from an earlier build saves time while the work is on other crates.
    println!("cargo::rerun-if-env-changed=WEIR_RELAY_WASM");
    if let Ok(prebuilt) = env::var("WEIR_RELAY_WASM") {
        println!("cargo::rerun-if-changed={prebuilt}");
        fs::copy(prebuilt, embedded).expect("WEIR_RELAY_WASM names a readable file");
        return;
    }
    let core = weir_relay_builder::build("weir-relay-component", &["relay-wasm/component"]);
    let mut encoder = wit_component::ComponentEncoder::default()
        .validate(true)
        .module(&fs::read(core).expect("the module was built"))
        .expect("the module has the relay's interface");
    let component = encoder.encode().expect("the module makes a component");
    fs::write(embedded, component).expect("OUT_DIR is writable");
}
