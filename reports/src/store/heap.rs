//! Checks the heaps in which HDF5 keeps text, before HDF5 reads them.
//!
//! They are the one part of the file without checksums, and HDF5 1.10 loops forever on a heap
//! that a failing disk has filled with zeros. The layout is the "global heap" of HDF5's file format.

/// The signature, version and padding that begin a heap. Its size follows.
const SIGNATURE: &[u8] = b"GCOL\x01\0\0\0";
/// The size of a heap's header, and of each object's.
const HEADER: usize = 16;

/// Whether the objects of every heap in a file fill it exactly, in the order of their indices.
pub(super) fn are_sound(file: &[u8]) -> bool {
    memchr::memmem::find_iter(file, SIGNATURE).all(|start| walk(&file[start..]).is_some())
}

/// The size in a header's second half.
fn size(header: &[u8]) -> Option<usize> {
    usize::try_from(u64::from_le_bytes(*header.get(8..)?.first_chunk()?)).ok()
}

fn walk(heap: &[u8]) -> Option<()> {
    let mut rest = heap.get(HEADER..size(heap)?)?;
    let mut previous = 0;
    while rest.len() >= HEADER {
        let index = u16::from_le_bytes(*rest.first_chunk()?);
        if index == 0 {
            // The free space, whose size counts its own header.
            return (size(rest)? == rest.len()).then_some(());
        }
        if index <= previous {
            return None;
        }
        previous = index;
        rest = rest[HEADER..].get(size(rest)?.checked_next_multiple_of(8)?..)?;
    }
    Some(())
}
