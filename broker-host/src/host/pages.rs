//! Takes pages that will hardly be read again out of the gateway's resident memory.
//!
//! The kernel would do so itself when memory is short. But until then they count against `limits.memory`, and the
//! code of a relay is a quarter of all that a small gateway takes.

use rustix::mm::{Advice, madvise};

/// Unmaps the whole pages of `bytes`. A page that is used again comes back from its file.
///
/// # Safety
/// `bytes` must be mapped from a file, and never have been written to. Any other page would come back as zeros.
#[expect(unsafe_code, reason = "madvise cannot check what the pages hold")]
pub(super) unsafe fn release(bytes: &[u8]) {
    let page = rustix::param::page_size();
    let aligned = bytes.get(bytes.as_ptr().align_offset(page)..).unwrap_or_default();
    // SAFETY: the range lies within `bytes`, whose content the caller's promise keeps as it is.
    // A failure costs only memory.
    let _ = unsafe {
        madvise(aligned.as_ptr().cast_mut().cast(), aligned.len() / page * page, Advice::LinuxDontNeed)
    };
}

/// Unmaps the program's own code, much of which ran only at its start.
#[cfg(not(feature = "compiler"))]
#[expect(unsafe_code, reason = "only the linker knows where the code is")]
pub(crate) fn release_program() {
    unsafe extern "C" {
        static _start: u8;
        static etext: u8;
    }
    let (start, end) = (&raw const _start, &raw const etext);
    // SAFETY: the entry point and the end of the code lie in one read-only mapping of the program's file.
    unsafe { release(std::slice::from_raw_parts(start, end.addr() - start.addr())) };
}
