use crate::cluster::nodes::{CORE, Link};
use crate::cluster::{Cluster, Rates, describe_this_machine};

const MIXED: &str = r#"# Zwei Räume
[[node]]
name = "big"
ranks = 2
gflops = 400
memory_bandwidth = "60 GB/s"
memory = "16GiB"

[[node]]
name = "small"
count = 2

[network]
latency = "2 ms"

[[link]]
between = ["small", "big"]
bandwidth = "1 Gbit/s"
"#;

#[test]
fn ranks_fill_the_nodes_in_order_and_links_fall_back_on_the_network() {
    let cluster = Cluster::parse("c.toml", MIXED).unwrap();
    let seating = cluster.seating(4).unwrap();
    let seats: Vec<_> = seating.seats.iter().map(|seat| (seat.node, seat.rates, seat.memory)).collect();
    let big = (0, Rates { gflops: 200.0, gb_per_s: 30.0 }, Some(8 << 30));
    assert_eq!(seats, [big, big, (1, CORE, None), (2, CORE, None)]);
    assert_eq!(seating.link(0, 1, 1), Link::LOCAL);
    assert_eq!(seating.link(2, 3, 2), Link { seconds: 2e-3, ..Link::NETWORK });
    assert_eq!(seating.link(3, 1, 1), Link { seconds: 2e-3, bytes_per_s: 125e6 });
    assert_eq!(seating.link(3, 1, 4).bytes_per_s, 62.5e6);
    let error = cluster.seating(5).err().unwrap().to_string();
    assert!(error.starts_with("c.toml: the model is split over 5 ranks, but the nodes have room for 4"), "{error}");
}

#[test]
fn equal_nodes_take_a_line_or_none() {
    for text in ["[node]\ncount = 64", "node = [{ count = \"64\" }]", "network.latency = \"50us\""] {
        let cluster = Cluster::parse("c.toml", text).unwrap();
        assert_eq!(cluster.seating(64).unwrap().seats[63].node, 63, "{text}");
    }
}

#[test]
fn the_ways_in_which_windows_saves_text_change_nothing() {
    let (folder, crlf) = (tempfile::tempdir().unwrap(), MIXED.replace('\n', "\r\n"));
    let read = |bytes: &[u8]| {
        std::fs::write(folder.path().join("c.toml"), bytes).unwrap();
        Cluster::read(folder.path().join("c.toml"))
    };
    let marked = format!("\u{feff}{crlf}");
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1: Vec<u8> = crlf.chars().map(|c| c as u8).collect();
    for bytes in [marked.as_bytes(), &utf16, &latin1] {
        assert_eq!(read(bytes).unwrap(), read(MIXED.as_bytes()).unwrap());
    }
    assert!(read(b"\x08\x07\x12\0").unwrap_err().to_string().contains("c.toml: this is not a cluster file"));
}

#[test]
fn a_mistake_is_named_with_its_line_and_key() {
    for (from, to, expected) in [
        ("gflops", "gflop", "c.toml:5: unknown key `gflop`; [[node]] has name, count, ranks, gflops,"),
        ("[network]", "[netwrok]", "c.toml:13: unknown key `netwrok`; a cluster file has node,"),
        ("latency", "ping", "c.toml:14: unknown key `ping`; [network] has latency, bandwidth"),
        ("400", "-4", "c.toml:5: `gflops` is -4, but must be a positive number"),
        ("400", "nan", "c.toml:5: `gflops` is nan, but"),
        ("400", "400,5", "c.toml:5: `gflops = 400,5` is not TOML"),
        ("count = 2", "count = 0", "c.toml:11: `count` is 0, but must be a whole number"),
        ("ranks = 2", "ranks = 1.5", "c.toml:4: `ranks` is 1.5, but"),
        ("ranks = 2", "ranks = 2\nranks = 3", "c.toml:5: `ranks = 3` is not TOML: duplicate key"),
        ("\"16GiB\"", "16", "c.toml:7: `memory` is 16, but must be a size with its unit"),
        (
            "\"2 ms\"",
            "2ms",
            "c.toml:14: `latency = 2ms` is not TOML: a figure with a unit needs quotes: latency = \"2ms\"",
        ),
        ("\"2 ms\"", "\u{201c}2 ms\u{201d}", "c.toml:14: `latency = \\u{201c}2 ms\\u{201d}` is not TOML"),
        ("1 Gbit/s", "1 gb/s", "c.toml:18: `bandwidth` is \"1 gb/s\", but must be a rate with its unit"),
        ("\"small\"\ncount", "\"big\"\ncount", "c.toml:10: `name` is that of an earlier node"),
        ("[\"small\",", "[\"smal\",", "c.toml:17: `between` has \"smal\", which is the `name` of no node"),
        ("[\"small\",", "[\"big\",", "c.toml:17: `between` joins a node to itself"),
        ("between = [\"small\", \"big\"]", "", "c.toml:16: `between` is missing"),
        (MIXED, "node = 4", "c.toml:1: `node` must be a table"),
        (MIXED, "# soon", "c.toml: the file describes nothing"),
    ] {
        let error = Cluster::parse("c.toml", &MIXED.replacen(from, to, 1)).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn this_machine_describes_itself_in_a_file_that_reads_back() {
    let cluster = Cluster::parse("c.toml", &describe_this_machine()).unwrap();
    assert_eq!(cluster.nodes[0].ranks, std::thread::available_parallelism().unwrap().get());
    assert!(cluster.nodes[0].memory.is_some());
}
