//! Reads `interface.txt`, whose top describes its format.

use std::collections::HashMap;

use crate::types::{Element, element};

type Text = &'static str;

#[derive(Default)]
pub struct Interface {
    /// Each one's C type, name and value.
    pub constants: Vec<[Text; 3]>,
    pub families: Vec<Family>,
}

#[derive(Clone, Default)]
pub struct Family {
    pub result: Text,
    name: Text,
    /// Each as C declares it.
    pub parameters: Vec<Text>,
    pub rust: Option<Text>,
    pub c: Option<Text>,
    /// Each element type with an operator, which may be empty.
    pub members: Vec<(Element, Text)>,
}

/// One function of a family.
#[derive(Clone, Copy)]
pub struct Function<'a> {
    pub family: &'a Family,
    pub element: Element,
    pub operator: Text,
    pub takes_context: bool,
}

pub fn parse(text: Text) -> Interface {
    let mut interface = Interface::default();
    let mut sets: HashMap<Text, Vec<Element>> = HashMap::new();
    let (mut members, mut previous) = (Vec::new(), "");
    for line in
        text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let expand = |words: Text| -> Vec<Element> {
            let one = |word| sets.get(word).cloned().unwrap_or_else(|| vec![element(word)]);
            words.split_whitespace().flat_map(one).collect()
        };
        let (keyword, rest) = split(line, " ");
        let families = &mut interface.families;
        let last = families.len().wrapping_sub(1);
        match keyword {
            "const" => {
                let (declaration, value) = split(rest, " = ");
                let (kind, name) = declared(declaration);
                interface.constants.push([kind, name, value]);
            }
            "set" => {
                let (name, words) = split(rest, ": ");
                sets.insert(name, expand(words));
            }
            "for" => {
                if previous != "for" {
                    members.clear();
                }
                let (words, operators) = rest.split_once(" / ").unwrap_or((rest, ""));
                for operator in operators.split(' ') {
                    members.extend(expand(words).into_iter().map(|element| (element, operator)));
                }
            }
            "rust:" => families[last].rust = Some(rest),
            "c:" => families[last].c = Some(rest),
            "was:" => {
                let (name, words) = split(rest, " ");
                let members = expand(words).into_iter().map(|element| (element, "")).collect();
                families.push(Family { name, members, ..families[last].clone() });
            }
            _ => {
                let (head, list) = split(line.trim_end_matches(");"), "(");
                let (result, name) = declared(head);
                let parameters = list.split(", ").filter(|&text| text != "void").collect();
                let members = members.clone();
                families.push(Family { result, name, parameters, members, ..Family::default() });
            }
        }
        previous = keyword;
    }
    interface
}

fn split(text: Text, separator: &str) -> (Text, Text) {
    text.split_once(separator).unwrap_or_else(|| panic!("`{text}` lacks `{separator}`"))
}

/// The type and the name in a C declaration.
pub fn declared(text: Text) -> (Text, Text) {
    text.split_at(text.rfind([' ', '*']).map_or(0, |last| last + 1))
}

impl Interface {
    pub fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        self.families.iter().flat_map(Family::functions)
    }
}

impl Family {
    pub fn has_context_form(&self) -> bool {
        self.name.contains("[ctx_]")
    }

    pub fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        let forms = [false, true].into_iter().filter(|&form| !form || self.has_context_form());
        forms.flat_map(move |takes_context| {
            self.members.iter().map(move |&(element, operator)| Function {
                family: self,
                element,
                operator,
                takes_context,
            })
        })
    }

    /// The name for an operator in C11, which has none for extensions and for `_to_all`.
    pub fn generic_name(&self, operator: Text) -> Option<String> {
        let plain =
            Function { family: self, element: element("one"), operator, takes_context: false };
        let is_generic = self.name.starts_with("shmem_")
            && self.name.contains("TYPENAME")
            && !self.name.ends_with("_to_all");
        is_generic.then(|| plain.name())
    }
}

impl Function<'_> {
    pub fn name(self) -> String {
        let name = self.family.name.replace("[ctx_]", if self.takes_context { "ctx_" } else { "" });
        self.fill(&name, "").replace("__", "_")
    }

    /// Whether it has a second name for profilers.
    pub fn is_standard(self) -> bool {
        !self.family.name.starts_with("shmemx_")
    }

    pub fn parameters(self) -> impl Iterator<Item = Text> {
        let context = self.takes_context.then_some("shmem_ctx_t ctx");
        context.into_iter().chain(self.family.parameters.iter().copied())
    }

    /// Its body, if that is in the header.
    pub fn inline_body(self) -> Option<Text> {
        self.family.c.filter(|_| self.element.rust.is_none())
    }

    /// Fills in the words that both languages use.
    pub fn fill(self, text: &str, element_type: &str) -> String {
        text.replace("TYPENAME", self.element.name)
            .replace("TYPE", element_type)
            .replace("SIZE", self.element.size)
            .replace("OP", self.operator)
    }
}
