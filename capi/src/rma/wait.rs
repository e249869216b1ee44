//! Waiting for other ranks to change this rank's memory.

use std::convert::identity;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU32, AtomicU64};

use udma::rma::{Compare, Heap, Plain};
use zerocopy::{IntoBytes, TryFromBytes};

use super::{on, symmetric, udma_rma};
use crate::boundary::{answer, call, member};
use crate::error::{Result, udma_result};
use crate::value::{udma_type, udma_value};

/// How a word is compared with a value: the word is on the left.
#[derive(TryFromBytes)]
#[repr(C)]
#[expect(missing_docs, reason = "the names are those of the operators")]
pub enum udma_compare {
    UDMA_EQ,
    UDMA_NE,
    UDMA_GT,
    UDMA_GE,
    UDMA_LT,
    UDMA_LE,
}

/// What a word is awaited or tested for.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct udma_condition {
    /// The word's udma_type.
    pub r#type: u32,
    /// A udma_compare.
    pub compare: u32,
    /// What the word is compared with.
    pub value: udma_value,
}

impl udma_condition {
    /// The value of an integer in the heap, if that meets the condition now. It calls nothing, so a
    /// wait that is already over costs no stack frame.
    #[inline(always)]
    fn met_by(self, rma: &udma_rma, word: *const c_void) -> Option<udma_value> {
        macro_rules! integers {
            ($($name:ident: $type:ty as $atomic:ty),*) => {$(
                if self.r#type == udma_type::$name as u32 {
                    let word = Some(word.cast::<$atomic>()).filter(|word| word.is_aligned())?;
                    rma.in_heap(word.cast(), size_of::<$type>())?;
                    // SAFETY: it is aligned and in the heap, whose bytes are all atomic.
                    let value = unsafe { &*word }.load(Acquire);
                    udma::doorbell::consume();
                    let compare = udma_compare::try_read_from_bytes(self.compare.as_bytes()).ok()?;
                    let is_met = Compare::from(compare).holds(value, self.value.get());
                    return is_met.then(|| udma_value::new(value));
                }
            )*};
        }
        integers!(UDMA_U64: u64 as AtomicU64, UDMA_I64: i64 as AtomicI64);
        integers!(UDMA_U32: u32 as AtomicU32, UDMA_I32: i32 as AtomicI32);
        None
    }
}

/// In place of a PE: whichever writes.
pub const UDMA_ANY_PE: u32 = u32::MAX;

/// Says whether a wait is over. It must return, and must not use the waiting context.
pub type udma_look_fn = Option<unsafe extern "C" fn(user: *mut c_void) -> bool>;

impl From<udma_compare> for Compare {
    #[inline(always)]
    fn from(compare: udma_compare) -> Self {
        match compare {
            udma_compare::UDMA_EQ => Compare::Eq,
            udma_compare::UDMA_NE => Compare::Ne,
            udma_compare::UDMA_GT => Compare::Gt,
            udma_compare::UDMA_GE => Compare::Ge,
            udma_compare::UDMA_LT => Compare::Lt,
            udma_compare::UDMA_LE => Compare::Le,
        }
    }
}

/// Calls a wait or a test of the context on `count` `words`, and makes its result an `Out`.
macro_rules! watch {
    ($rma:ident.$method:ident($words:ident, $count:expr, $condition:ident) -> $Out:ty, $then:expr) => {{
        #[inline(never)]
        fn typed<T: Plain + PartialOrd>(
            context: &mut udma_rma,
            words: *const c_void,
            count: usize,
            condition: udma_condition,
        ) -> Result<$Out> {
            let words = symmetric::<T>(context, stringify!($words), words, count)?;
            let compare = member::<udma_compare>(condition.compare)?.into();
            Ok($then(context.$method(words, compare, condition.value.get())?))
        }
        given!($rma);
        with_type!($condition.r#type, "a wait", {
            UDMA_I8: i8, UDMA_I16: i16, UDMA_I32: i32, UDMA_I64: i64,
            UDMA_U8: u8, UDMA_U16: u16, UDMA_U32: u32, UDMA_U64: u64,
            UDMA_F16: half::f16, UDMA_BF16: half::bf16, UDMA_F32: f32, UDMA_F64: f64
        }, T => typed::<T>($rma, $words, $count, $condition))
    }};
}

/// Waits until this rank's `word` meets the condition, and gives the value that did. What its writer
/// ordered before it can then be read.
///
/// A wait spins, then yields, then sleeps. It fails if an operation of this context has failed, a
/// rank has died, every other rank has left, or the context's time-out passes.
#[unsafe(no_mangle)]
pub extern "C" fn udma_wait_until(
    rma: Option<&mut udma_rma>,
    word: *const c_void,
    condition: udma_condition,
    out: Option<&mut MaybeUninit<udma_value>>,
) -> udma_result {
    match (rma.as_deref().and_then(|rma| condition.met_by(rma, word)), out) {
        (Some(value), Some(out)) => {
            out.write(value);
            udma_result::UDMA_OK
        }
        (_, out) => apart!((rma, word, condition, out), {
            answer(
                out,
                || watch!(rma.wait_until(word, 1, condition) -> udma_value, udma_value::new),
            )
        }),
    }
}

/// Waits until any of `count` words meets the condition, and gives the index of the first that does.
#[unsafe(no_mangle)]
pub extern "C" fn udma_wait_any(
    rma: Option<&mut udma_rma>,
    words: *const c_void,
    count: usize,
    condition: udma_condition,
    out: Option<&mut MaybeUninit<usize>>,
) -> udma_result {
    answer(out, || watch!(rma.wait_any(words, count, condition) -> usize, identity))
}

/// Waits until each of `count` words has been seen to meet the condition.
#[unsafe(no_mangle)]
pub extern "C" fn udma_wait_all(
    rma: Option<&mut udma_rma>,
    words: *const c_void,
    count: usize,
    condition: udma_condition,
) -> udma_result {
    call(|| watch!(rma.wait_all(words, count, condition) -> (), identity))
}

/// Whether `word` meets the condition now.
#[unsafe(no_mangle)]
pub extern "C" fn udma_test(
    rma: Option<&mut udma_rma>,
    word: *const c_void,
    condition: udma_condition,
    out: Option<&mut MaybeUninit<bool>>,
) -> udma_result {
    answer(out, || watch!(rma.test(word, 1, condition) -> bool, identity))
}

/// The index of the first of `count` words that meets the condition now, or `count` if none does.
#[unsafe(no_mangle)]
pub extern "C" fn udma_test_any(
    rma: Option<&mut udma_rma>,
    words: *const c_void,
    count: usize,
    condition: udma_condition,
    out: Option<&mut MaybeUninit<usize>>,
) -> udma_result {
    answer(out, || {
        Ok(watch!(rma.test_any(words, count, condition) -> Option<usize>, identity)?
            .unwrap_or(count))
    })
}

/// Whether all of `count` words meet the condition now.
#[unsafe(no_mangle)]
pub extern "C" fn udma_test_all(
    rma: Option<&mut udma_rma>,
    words: *const c_void,
    count: usize,
    condition: udma_condition,
    out: Option<&mut MaybeUninit<bool>>,
) -> udma_result {
    answer(out, || watch!(rma.test_all(words, count, condition) -> bool, identity))
}

/// Waits until `look` returns true for `user`, which may be null. Unless `pe` is UDMA_ANY_PE, only
/// that PE will write what is awaited, so the wait fails as soon as it has left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_wait_for(
    rma: Option<&mut udma_rma>,
    pe: usize,
    look: udma_look_fn,
    user: *mut c_void,
) -> udma_result {
    on(rma, |context| {
        given!(look);
        // SAFETY: the caller's promise.
        let look = |_: &Heap| Ok(unsafe { look(user) }.then_some(()));
        match pe == UDMA_ANY_PE as usize {
            true => context.wait_for(look),
            false => context.wait_for_pe(pe, look),
        }?;
        // The callback's own loads may not order what a device wrote.
        udma::doorbell::consume();
        Ok(())
    })
}
