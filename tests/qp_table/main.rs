//! QP tables: slots and routes, images, changing drivers, and topology files.

mod attach;
mod client;
mod cluster;
mod export;
mod image;
mod layout;
mod routes;
#[path = "../support/mod.rs"]
mod support;
mod topology;

/// Asserts that `result` is an error whose message has each of `parts`.
#[track_caller]
fn fails_with<T, E: std::fmt::Display>(result: Result<T, E>, parts: &[&str]) {
    let Err(error) = result else { panic!("no error; expected one with {parts:?}") };
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}
