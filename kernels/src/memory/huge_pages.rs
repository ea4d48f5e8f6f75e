//! Transparent huge pages for what the CPU's kernels work on.
//!
//! They spare the TLB, and are physically contiguous, so a block that fits a cache spreads evenly
//! over its sets instead of colliding by the luck of each launch.

/// The size of a huge page on x86-64, and on Arm with 4 KiB pages.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Asks Linux to back the whole huge pages inside `memory` as such when they are first touched.
pub(crate) fn prefer_huge_pages<T>(memory: &mut [T]) {
    let range = memory.as_mut_ptr_range();
    let start = range
        .start
        .map_addr(|address| address.next_multiple_of(HUGE_PAGE));
    let bytes = range.end.addr().saturating_sub(start.addr()) / HUGE_PAGE * HUGE_PAGE;
    if bytes > 0 {
        // SAFETY: the range lies in `memory`, and this advice changes no contents. A kernel that
        // refuses it only runs slower.
        unsafe { libc::madvise(start.cast(), bytes, libc::MADV_HUGEPAGE) };
    }
}
