//! The element types and sizes that calls are named for.

/// What TYPENAME, SIZE and TYPE stand for in one member of a family.
#[derive(Clone, Copy)]
pub struct Element {
    /// Empty for a size.
    pub name: &'static str,
    /// Empty for a type.
    pub size: &'static str,
    pub c: &'static str,
    /// The basic C type that it is on 64-bit Linux. A `_Generic` may list each only once.
    pub basic: &'static str,
    /// `None` if Rust has no such type.
    pub rust: Option<&'static str>,
    pub width: usize,
}

const fn basic(name: &'static str, c: &'static str, rust: &'static str, width: usize) -> Element {
    Element { name, size: "", c, basic: c, rust: Some(rust), width }
}

const fn foreign(name: &'static str, c: &'static str, width: usize) -> Element {
    Element { rust: None, ..basic(name, c, "", width) }
}

const fn sized(size: &'static str, width: usize) -> Element {
    Element { size, ..basic("", "void", "u8", width) }
}

const BASIC: [Element; 22] = [
    basic("char", "char", "c_char", 1),
    basic("schar", "signed char", "i8", 1),
    basic("short", "short", "i16", 2),
    basic("int", "int", "i32", 4),
    basic("long", "long", "i64", 8),
    basic("longlong", "long long", "i64", 8),
    basic("uchar", "unsigned char", "u8", 1),
    basic("ushort", "unsigned short", "u16", 2),
    basic("uint", "unsigned int", "u32", 4),
    basic("ulong", "unsigned long", "u64", 8),
    basic("ulonglong", "unsigned long long", "u64", 8),
    basic("float", "float", "f32", 4),
    basic("double", "double", "f64", 8),
    foreign("longdouble", "long double", 16),
    foreign("complexf", "shmemx_complexf_t", 8),
    foreign("complexd", "shmemx_complexd_t", 16),
    sized("mem", 1),
    sized("8", 1),
    sized("16", 2),
    sized("32", 4),
    sized("64", 8),
    sized("128", 16),
];

/// The name of each `typedef`, its spelling, and the name of its basic type.
const ALIASES: [(&str, &str, &str); 10] = [
    ("int8", "int8_t", "schar"),
    ("int16", "int16_t", "short"),
    ("int32", "int32_t", "int"),
    ("int64", "int64_t", "long"),
    ("uint8", "uint8_t", "uchar"),
    ("uint16", "uint16_t", "ushort"),
    ("uint32", "uint32_t", "uint"),
    ("uint64", "uint64_t", "ulong"),
    ("size", "size_t", "ulong"),
    ("ptrdiff", "ptrdiff_t", "long"),
];

pub fn element(word: &str) -> Element {
    if word == "one" {
        return sized("", 1);
    }
    if let Some(&(name, c, basic)) = ALIASES.iter().find(|alias| alias.0 == word) {
        return Element { name, c, ..element(basic) };
    }
    let found = BASIC.into_iter().find(|element| [element.name, element.size].contains(&word));
    found.unwrap_or_else(|| panic!("`{word}` is no type, size or set"))
}
