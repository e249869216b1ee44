//! Assertions on the driver's errors, which hold `io::Error`s and so cannot be compared.

/// Asserts that a result is an error, plain or `Rejected`, that matches a pattern.
macro_rules! assert_err {
    ($result:expr, $($pattern:tt)+) => {
        match $result.err().map(udma::Error::from) {
            Some($($pattern)+) => {}
            other => panic!("expected {}, got {other:?}", stringify!($($pattern)+)),
        }
    };
}
