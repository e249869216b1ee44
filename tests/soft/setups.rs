//! The devices under test. Every test takes its configurations from here.

use std::num::NonZeroU8;

use udma::device::soft::Config;
use udma::sqe::Limits;

const DEVICES: [&str; 3] = ["soft", "soft:async", "soft:strict,seed=1"];

const SMALL: Limits = Limits {
    max_transfer: 5000,
    max_message: 1000,
    max_inline: 32,
    max_sges: NonZeroU8::new(2).unwrap(),
    ..Config::LIMITS
};

/// The first changes nothing.
const VARIANTS: [fn(&mut Config); 8] = [
    |_| {},
    |config| config.limits = SMALL,
    |config| config.registered_only = true,
    |config| (config.registered_only, config.limits, config.direct_wqe) = (true, SMALL, true),
    |config| (config.first_index, config.direct_wqe) = ((1 << 16) - 3, true),
    |config| config.first_index = (1 << 22) - 3,
    |config| config.first_index = (1 << 24) - 3,
    |config| config.first_index = u32::MAX - 2,
];

fn each_of(variants: &[fn(&mut Config)], mut test: impl FnMut(&Config)) {
    for (name, vary) in DEVICES.iter().flat_map(|name| variants.iter().map(move |v| (name, v))) {
        let mut config = name.parse().unwrap();
        vary(&mut config);
        // Shown only if the test fails, where the last line names the culprit.
        println!("on {config:?}");
        test(&config);
    }
}

/// Runs `test` on each variant of each device.
pub fn each_setup(test: impl FnMut(&Config)) {
    each_of(&VARIANTS, test);
}

/// Runs a slow `test` on each device as its name opens it.
pub fn each_device(test: impl FnMut(&Config)) {
    each_of(&VARIANTS[..1], test);
}
