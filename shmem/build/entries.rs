//! Writes the Rust side of the interface.

use crate::interface::{Function, Interface, declared};

pub fn constants(interface: &Interface) -> String {
    let constant = |&[kind, name, value]: &[&str; 3]| {
        format!("pub const {name}: {} = {value};\n", rust_type(kind))
    };
    interface.constants.iter().map(constant).collect()
}

pub fn functions(interface: &Interface) -> String {
    interface.functions().filter_map(function).collect()
}

/// A function under its own name and under its profiling name.
fn function(function: Function<'_>) -> Option<String> {
    let Function { family, element, operator, .. } = function;
    let body = family.rust.filter(|_| function.inline_body().is_none())?;
    let parameters: Vec<_> = function
        .parameters()
        .filter(|&parameter| parameter != "...")
        .map(declared)
        .map(|(kind, name)| format!("{name}: {}", rust_type(kind)))
        .collect();
    let (parameters, result, name) =
        (parameters.join(", "), rust_type(family.result), function.name());
    let context = if !parameters.contains("ctx: ") && body.contains("ctx") {
        "let ctx = CtxHandle::DEFAULT; "
    } else {
        ""
    };
    let (initial, rest) = operator.split_at(operator.len().min(1));
    let body = body
        .replace("BYTES", "nelems.saturating_mul(WIDTH)")
        .replace("WIDTH", &element.width.to_string())
        .replace("WORD", &format!("u{}", 8 * element.width))
        .replace("Operator", &(initial.to_uppercase() + rest));
    let prefixes: &[&str] = if function.is_standard() { &["", "p"] } else { &[""] };
    let definition = |prefix| {
        format!(
            "#[unsafe(no_mangle)] unsafe extern \"C\" fn {prefix}{name}({parameters}) -> {result} \
             {{ let call = const {{ Call::new(c\"{name}\") }}; {context}unsafe {{ {body} }} }}\n"
        )
    };
    let text: String = prefixes.iter().map(definition).collect();
    Some(function.fill(&text, element.rust.unwrap_or_default()))
}

/// Pointers to elements become pointers to bytes, so that all types can share one body.
fn rust_type(c: &str) -> String {
    let c = c.trim();
    if let Some(target) = c.strip_suffix(" *") {
        let (kind, target) =
            target.strip_prefix("const ").map_or(("mut", target), |t| ("const", t));
        let is_bytes = matches!(target, "TYPE" | "void" | "char");
        return format!("*{kind} {}", if is_bytes { "u8".into() } else { rust_type(target) });
    }
    let rust = match c {
        "TYPE" => "TYPE",
        "void" => "()",
        "SHMEMX_NORETURN void" => "!",
        "int" => "c_int",
        "long" => "c_long",
        "size_t" => "usize",
        "ptrdiff_t" => "isize",
        "uint64_t" => "u64",
        "shmem_ctx_t" => "CtxHandle",
        "shmem_team_t" => "TeamHandle",
        "shmem_team_config_t" => "TeamConfig",
        "shmemx_combine_t" => "Combine",
        _ => panic!("`{c}` has no Rust type"),
    };
    rust.into()
}
