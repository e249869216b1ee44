//! `udma devices`: what this host offers, and what a chip's name means.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::{Value, json};
use udma::Device;
use udma::device::soc::DeviceType;
use udma::device::uburma::{self, Listing};
use udma::provider::DeviceInfo;

/// List the devices of this host, and say why any cannot be used
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Say instead whether the Ascend chip of this name has UDMA
    #[arg(long, value_name = "NAME")]
    soc: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let text = if let Some(name) = args.soc {
        let device_type = DeviceType::of_soc(&name)?;
        let udma = device_type.udma().to_string();
        match args.json {
            true => format!(
                "{:#}\n",
                json!({"soc": name, "type": device_type.to_string(), "udma": udma})
            ),
            false => format!("{name}: device type {device_type}, UDMA: {udma}\n"),
        }
    } else {
        let report = report(&uburma::survey(), Device::open("soft")?.info());
        if args.json { format!("{report:#}\n") } else { describe(&report)? }
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn report(hardware: &udma::Result<Vec<Listing>>, soft: &DeviceInfo) -> Value {
    let no_hardware = match hardware {
        Ok(found) => found.is_empty().then(|| "the kernel lists no UnifiedBus device".into()),
        Err(error) => Some(error.to_string()),
    };
    let mut devices: Vec<_> = hardware.iter().flatten().map(listed).collect();
    devices.push(json!({"name": soft.name, "usable": true, "limits": limits(soft)}));
    let default = devices.iter().find(|device| device["usable"] == true).map(|it| &it["name"]);
    json!({"default": default, "no_hardware": no_hardware, "devices": devices})
}

fn listed(Listing { name, eids, ports, opened }: &Listing) -> Value {
    let eids = eids.iter().map(|entry| json!({"index": entry.index, "eid": entry.eid.to_string()}));
    let mut device = json!({
        "name": name,
        "usable": opened.is_ok(),
        "eids": eids.collect::<Value>(),
        "ports": ports.iter().map(ToString::to_string).collect::<Value>(),
    });
    match opened {
        Ok(opened) => {
            device["revision"] = opened.revision.to_string().into();
            device["transport"] = opened.transport.to_string().into();
            device["limits"] = limits(&opened.info);
            device["limits"]["direct_wqe"] = opened.direct_wqe.into();
        }
        Err(error) => device["problem"] = error.to_string().into(),
    }
    device
}

fn limits(info: &DeviceInfo) -> Value {
    let limits = info.limits;
    json!({
        "max_transfer": limits.max_transfer,
        "max_message": limits.max_message,
        "max_inline": limits.max_inline,
        "max_sges": limits.max_sges,
        "max_receive_sges": info.max_receive_sges,
        "max_send_depth": info.max_send_depth,
        "max_receive_depth": info.max_receive_depth,
        "max_cq_depth": info.max_cq_depth,
        "reduce": limits.reduce,
        "cas": limits.cas,
        "cas16": limits.cas16,
        "faa": limits.faa,
        "atomic_add": limits.atomic_add,
    })
}

/// The report for people: a heading for each device, and a line for each fact.
fn describe(report: &Value) -> Result<String, std::fmt::Error> {
    let plain = |value: &Value| match value {
        Value::String(text) => text.clone(),
        Value::Bool(has) => if *has { "yes" } else { "no" }.into(),
        other => other.to_string(),
    };
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let mut text = String::new();
    if let Some(why) = report["no_hardware"].as_str() {
        writeln!(text, "No hardware: {why}")?;
    }
    for device in items(&report["devices"]) {
        let note = match (device["usable"] == true, device["name"] == report["default"]) {
            (false, _) => " (cannot be used)",
            (true, true) => " (the default)",
            (true, false) => "",
        };
        writeln!(text, "{}{note}", plain(&device["name"]))?;
        let mut facts = Vec::new();
        for key in ["problem", "revision", "transport"] {
            facts.extend(device.get(key).map(|value| (key.into(), plain(value))));
        }
        for entry in items(&device["eids"]) {
            facts.push((format!("eid {}", entry["index"]), plain(&entry["eid"])));
        }
        for (port, state) in items(&device["ports"]).iter().enumerate() {
            facts.push((format!("port {port}"), plain(state)));
        }
        let limits = device["limits"].as_object().into_iter().flatten();
        facts.extend(limits.map(|(limit, value)| (limit.clone(), plain(value))));
        facts.iter().try_for_each(|(fact, value)| writeln!(text, "  {fact:<18} {value}"))?;
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use udma::device::uburma::{EidEntry, Opened, PortState, Revision, Transport};
    use udma::sqe::Eid;

    use super::*;

    #[test]
    fn hardware_is_listed_with_its_ports_and_the_first_usable_is_the_default() {
        let info = Device::open("soft").unwrap().info().clone();
        let listing = |name: &str, state, opened| Listing {
            name: name.into(),
            eids: vec![EidEntry { index: 3, eid: Eid(0xabc) }],
            ports: vec![state],
            opened,
        };
        let down = udma::Error::BadDevice { name: "udma0".into(), problem: "no link".into() };
        let (revision, transport) = (Revision::B081, Transport::Rtp);
        let opened = Opened { info: info.clone(), revision, transport, direct_wqe: true };
        let hardware = vec![
            listing("udma0", PortState::Down, Err(down)),
            listing("udma1", PortState::Active, Ok(opened)),
        ];
        let report = report(&Ok(hardware), &info);
        assert_eq!((&report["default"], &report["no_hardware"]), (&json!("udma1"), &Value::Null));
        let text = describe(&report).unwrap();
        let expected = "udma0 (cannot be used)
  problem            cannot open the device \"udma0\": no link
  eid 3              0000:0000:0000:0000:0000:0000:0000:0abc
  port 0             down
udma1 (the default)
  revision           25.12.0.b081
  transport          rtp
";
        assert!(text.starts_with(expected), "{text}");
        assert!(text.contains("\n  direct_wqe         yes\nsoft\n"), "{text}");
    }
}
