//! The remote end of a request, kept as the header words that name it.

use std::fmt;

use strum::{Display, EnumString, FromRepr, VariantArray};

use super::layout::{Access, Control, Route};
use super::{Eid, Id, Key, Token, Tpn};

/// The kind of queue that a peer exposes. It prints and parses as its lower-case name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, FromRepr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[repr(u8)]
pub enum JettyType {
    /// A bare receive queue.
    Jfr = 0,
    /// A send queue paired with a receive queue.
    Jetty = 1,
    /// A group of jetties, one of which the hint picks.
    Group = 2,
}

/// A remote segment or queue, and the path to it.
///
/// The fields are packed once, here, so that a post only copies them.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Target {
    pub(super) control: Control,
    pub(super) route: Route,
    pub(super) eid: [u64; 2],
    pub(super) access: Access,
}

impl Target {
    /// The segment or queue `id` at the port `eid`, reached through a jetty over the path `tpn`.
    #[inline(always)]
    pub fn new(eid: Eid, tpn: Tpn, id: Id, token: Option<Token>) -> Self {
        Self {
            control: Control::new()
                .with_token_en(token.is_some())
                .with_jetty_type(JettyType::Jetty as u8),
            route: Route::new().with_tpn(tpn).with_id(id),
            eid: eid.words(),
            access: Access::new().with_token(token.unwrap_or_default().0),
        }
    }

    /// The same target behind another kind of queue.
    #[inline(always)]
    #[must_use]
    pub const fn with_jetty_type(mut self, jetty_type: JettyType) -> Self {
        self.control = self.control.with_jetty_type(jetty_type as u8);
        self
    }

    /// The same target with a hint, which picks a member of a jetty group.
    #[inline(always)]
    #[must_use]
    pub const fn with_hint(mut self, hint: u8) -> Self {
        self.control = self.control.with_hint(hint);
        self
    }

    /// The remote port.
    #[inline(always)]
    pub const fn eid(&self) -> Eid {
        Eid::from_words(self.eid)
    }

    /// The transport path.
    #[inline(always)]
    pub const fn tpn(&self) -> Tpn {
        self.route.tpn()
    }

    /// The remote queue of a send, or the remote segment of any other operation.
    #[inline(always)]
    pub const fn id(&self) -> Id {
        self.route.id()
    }

    /// The token that goes with the id, if it has one.
    #[inline(always)]
    pub fn token(&self) -> Option<Token> {
        self.control.token_en().then_some(self.key().token)
    }

    /// The id and token, as a second operand names them.
    #[inline(always)]
    pub const fn key(&self) -> Key {
        Key { id: self.id(), token: Token(self.access.token()) }
    }

    /// The kind of queue at the peer.
    #[inline(always)]
    pub fn jetty_type(&self) -> JettyType {
        // Only `with_jetty_type` sets the field, so it is never the reserved value.
        JettyType::from_repr(self.control.jetty_type()).unwrap_or(JettyType::Jetty)
    }

    /// The member of a jetty group.
    #[inline(always)]
    pub const fn hint(&self) -> u8 {
        self.control.hint()
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target")
            .field("eid", &self.eid())
            .field("tpn", &self.tpn())
            .field("jetty_type", &self.jetty_type())
            .field("hint", &self.hint())
            .field("id", &self.id())
            .field("token", &self.token())
            .finish()
    }
}
