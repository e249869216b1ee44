//! Writes the C side of the interface.

use std::collections::{BTreeSet, HashSet};

use crate::interface::{Family, Function, Interface};

pub fn shmem(interface: &Interface) -> String {
    let constants = interface.constants.iter();
    let constants = constants.map(|[_, name, value]| format!("#define {name} {value}"));
    let functions = interface.functions().filter_map(|function| declaration(function, ""));
    include_str!("../include/shmem.h.in")
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@CONSTANTS@", &lines(constants))
        .replace("@FUNCTIONS@", &lines(functions))
        .replace("@GENERICS@", &lines(interface.families.iter().flat_map(generics)))
}

pub fn pshmem(interface: &Interface) -> String {
    let functions = interface.functions().filter(|function| function.is_standard());
    let functions = functions.filter_map(|function| declaration(function, "p"));
    include_str!("../include/pshmem.h.in").replace("@FUNCTIONS@", &lines(functions))
}

fn lines(lines: impl Iterator<Item = String>) -> String {
    lines.collect::<Vec<_>>().join("\n")
}

fn declaration(function: Function<'_>, prefix: &str) -> Option<String> {
    let parameters = function.parameters().collect::<Vec<_>>().join(", ");
    let parameters = if parameters.is_empty() { "void" } else { &parameters };
    let head = format!("{}{prefix}{}({parameters})", function.family.result, function.name());
    let text = if let Some(body) = function.inline_body() {
        let context = if function.takes_context { "(ctx," } else { "(SHMEM_CTX_DEFAULT," };
        let body = body.replace("shmem_", &format!("{prefix}shmem_")).replace("(ctx,", context);
        format!("static inline {head}\n{{\n    {body}\n}}")
    } else {
        function.family.rust.map(|_| format!("SHMEMX_CALL {head};"))?
    };
    Some(function.fill(&text, function.element.c))
}

/// A family's C11 macros, one for each operator. They choose by its first pointer to elements.
fn generics(family: &Family) -> impl Iterator<Item = String> {
    let operators: BTreeSet<_> = family.members.iter().map(|member| member.1).collect();
    operators.into_iter().filter_map(|operator| {
        let name = family.generic_name(operator)?;
        let place = family.parameters.iter().position(|parameter| parameter.contains("TYPE *"))?;
        let is_const = family.parameters[place].starts_with("const");
        let qualifier = if is_const { "const" } else { "volatile" };
        let cases = |takes_context| {
            let mut seen = HashSet::new();
            let cases = family
                .functions()
                .filter(|it| it.takes_context == takes_context && it.operator == operator)
                .filter(|it| !it.element.name.is_empty() && seen.insert(it.element.basic))
                .map(|it| format!("{0} *: {1}, {qualifier} {0} *: {1}", it.element.c, it.name()));
            cases.collect::<Vec<_>>().join(", \\\n    ")
        };
        let choose = |place, cases| {
            format!("_Generic(SHMEMX_ARGUMENT{place}(__VA_ARGS__, 0, 0), \\\n    {cases})")
        };
        let mut all = cases(false);
        if family.has_context_form() {
            let inner = choose(place + 1, cases(true) + ", default: shmemx_no_call_for_this_type");
            all = format!("{all}, \\\n    shmem_ctx_t: {inner}");
        }
        Some(format!("#define {name}(...) {}(__VA_ARGS__)", choose(place, all)))
    })
}
