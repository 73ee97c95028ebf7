//! This is a program of its own, because `main` sets the panic hook of the whole process.

use std::process::ExitCode;

#[test]
fn a_caught_panic_does_not_end_the_process() {
    let code = weir_service::main("off", || {
        assert_eq!(weir_service::catch_panic(|| panic!("on purpose")), None::<()>);
        assert_eq!(weir_service::catch_panic(|| 7), Some(7));
        Ok(())
    });
    assert_eq!(code, ExitCode::SUCCESS);
}
