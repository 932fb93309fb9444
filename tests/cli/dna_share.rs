//! `dna share`, with a stand-in for `aws`. `host/ec2.rs` uses the real one.

use base64::Engine;
use serde_json::{Value, json};

use crate::builtin::EXTRA;
use crate::harness::*;

pub const TEMPLATES: &str = "opt/parallelcluster/shared/launch-templates-config.json";
const COMPUTE: &str = "opt/parallelcluster/shared/dna/Compute-dna.json";
const LOGIN: &str = "opt/parallelcluster/shared/dna/Login-dna.json";

pub fn config(compute_id: &str, logical_ids: [&str; 2]) -> String {
    json!({
        "Queues": {"q1": {"ComputeResources": {"cr1": {"LaunchTemplate": {"Id": compute_id, "Version": "1", "LogicalId": logical_ids[0]}}}}},
        "LoginPools": {"pool": {"LaunchTemplate": {"Name": "pool", "Version": "$Latest", "LogicalId": logical_ids[1]}}},
    })
    .to_string()
}

pub fn head_in_a_region() -> Node {
    let head = Node::new();
    head.write(
        DNA,
        r#"{"cluster": {"node_type": "HeadNode", "region": "eu-west-1"}}"#,
    );
    head
}

fn answer(head: &Node, template: &str, cloud_config: &str) {
    let user_data = format!(
        "Content-Type: multipart/mixed; boundary=\"B\"\n\n--B\nContent-Type: text/cloud-config; charset=us-ascii\n\n{cloud_config}\n--B--\n"
    );
    let encoded = base64::engine::general_purpose::STANDARD.encode(user_data);
    head.write(
        template,
        json!({"LaunchTemplateVersions": [{"LaunchTemplateData": {"UserData": encoded}}]})
            .to_string(),
    );
}

fn carry(head: &Node, template: &str, version: &str) {
    let dna = json!({"cluster": {"cluster_config_version": version, "name": "é"}});
    answer(
        head,
        template,
        &format!(
            "write_files:\n  - path: /tmp/dna.json\n    content: |\n      {dna}\n  - path: /tmp/extra.json\n    content: |\n      {{}}"
        ),
    );
}

/// At v2, with an `aws` that is not on PATH and answers from the file named after the template.
fn head() -> Node {
    let head = head_in_a_region();
    head.write(
        TEMPLATES,
        format!("\u{feff}{}\r\n", config("lt-1", ["Compute", "Login"])),
    );
    head.script("usr/local/bin/aws", r#"echo "$*" >>calls; [ ! -e "$4.error" ] || { /bin/cat "$4.error" >&2; exit 254; }; /bin/cat "$4""#);
    carry(&head, "lt-1", "v2");
    carry(&head, "pool", "v2");
    head.publish("v2");
    head
}

fn command(head: &Node, flags: &[&str]) -> std::process::Command {
    let mut command = head.command(&[&["dna", "share"], flags].concat());
    command.env("PATH", head.path("nowhere"));
    command
}

fn dna_check(head: &Node) -> Value {
    head.run(&["doctor", "--json"]).doctor_check("dna")
}

#[test]
fn it_mends_what_doctor_finds() {
    let head = head();
    head.write(COMPUTE, r#"{"cluster": {"cluster_config_version": "v1"}}"#);
    head.write(LOGIN, "{\"clu");
    let before = (head.snapshot(SHARED), dna_check(&head));
    for problem in [
        "Compute-dna.json is stale",
        "Login-dna.json is not a complete",
        "extra.json does not exist",
        "dna share",
        "failed",
    ] {
        assert_has(&before.1.to_string(), problem);
    }
    assert!(!head.exists("calls"));
    run(&mut command(&head, &["--dry-run"]))
        .exits(0)
        .prints("Would share v2 of Login");
    assert_eq!((head.snapshot(SHARED), dna_check(&head)), before);

    run(&mut command(&head, &[]))
        .exits(0)
        .prints("Shared v2 of Compute");
    assert_eq!(dna_check(&head)["result"], "ok");
    assert_eq!(
        (
            head.json(LOGIN)["cluster"]["name"].as_str(),
            head.mode(LOGIN),
            head.json(EXTRA)
        ),
        (Some("é"), 0o644, json!({}))
    );
    assert_has(
        &head.read("calls"),
        "ec2 describe-launch-template-versions --launch-template-name pool --versions $Latest --region eu-west-1 --output json",
    );
}

#[test]
fn each_fault_is_named_replaces_no_good_file_and_hinders_no_other_template() {
    type Fault = fn(&Node);
    let faults: [(&str, Fault); 7] = [
        ("Login: at the timeout, it carries v1, not v2", |head| {
            carry(head, "pool", "v1")
        }),
        ("Login: its user data has no dna.json", |head| {
            answer(head, "pool", "packages: []")
        }),
        ("Login: its user data is unusable", |head| {
            answer(head, "pool", "a: [")
        }),
        ("Login: it has no user data", |head| {
            head.write("pool", "{}")
        }),
        (
            "status 254: An error occurred (UnauthorizedOperation)",
            |head| {
                head.write(
                    "pool.error",
                    "\nAn error occurred (UnauthorizedOperation)\n",
                )
            },
        ),
        ("(RequestLimitExceeded)", |head| {
            head.write("pool.error", "An error occurred (RequestLimitExceeded)")
        }),
        (
            "the login pool pool: its LogicalId \"../x\" is not",
            |head| head.write(TEMPLATES, config("lt-1", ["Compute", "../x"])),
        ),
    ];
    for (said, fault) in faults {
        let head = head();
        head.write(LOGIN, "good");
        fault(&head);
        run(&mut command(&head, &["--timeout", "10ms"]))
            .exits(1)
            .complains(said);
        assert!(head.read(LOGIN) == "good" && head.exists(COMPUTE), "{said}");
    }
}

#[test]
fn what_stops_every_template_is_named_too() {
    let head = head();
    let fails_with = |said: &str| {
        drop(
            run(&mut command(
                &head,
                &["--timeout", "1ms", "--read-timeout", "500ms"],
            ))
            .exits(1)
            .complains(said),
        )
    };
    head.script("usr/local/bin/aws", "exec /bin/sleep 600");
    fails_with("aws timed out after 500ms");
    head.write(TEMPLATES, r#"{"Queues": []}"#);
    fails_with("launch-templates-config.json: Queues is missing");
    head.remove(TEMPLATES);
    fails_with("launch-templates-config.json does not exist");
    head.remove("usr");
    fails_with("the aws program is not on PATH");
    assert!(!head.exists(&format!("{SHARED}/dna")));
    head.publish("");
    head.run(&["dna", "share"])
        .exits(0)
        .prints("Nothing is published");
    Node::new().run(&["dna", "share"]).exits(2);
}

#[test]
fn a_version_that_the_trigger_has_moved_on_from_is_never_shared() {
    let head = head();
    head.script(
        "usr/local/bin/aws",
        &format!(r#"printf v1 >{TRIGGER}.$$; /bin/mv {TRIGGER}.$$ {TRIGGER}; /bin/cat "$4""#),
    );
    run(&mut command(&head, &[]))
        .exits(1)
        .complains("moved on from v2");
    assert_eq!(head.list(&format!("{SHARED}/dna")), [""; 0]);
}

#[test]
fn user_data_that_nests_without_end_is_refused_and_the_rest_is_shared() {
    let head = head();
    let deep = base64::engine::general_purpose::STANDARD
        .encode("Content-Type: message/rfc822\n\n".repeat(200_000));
    let answer = |data: &str| {
        json!({"LaunchTemplateVersions": [{"LaunchTemplateData": {"UserData": data}}]}).to_string()
    };
    for (length, cause) in [
        (deep.len(), "larger than 64 KiB"),
        (87_360, "has no dna.json"),
    ] {
        head.write("pool", answer(&deep[..length]));
        run(&mut command(&head, &[])).exits(1).complains(cause);
        assert!(head.exists(COMPUTE));
    }
}

#[test]
fn aws_gets_the_clusters_proxy() {
    let head = head();
    head.script(
        "usr/local/bin/aws",
        r#"echo "$https_proxy" >proxy; /bin/cat "$4""#,
    );
    head.write(
        "etc/boto.cfg",
        "\u{feff}[Boto]\r\nproxy = 10.0.0.9\r\nproxy_port = 3128\r\n",
    );

    let mut share = command(&head, &[]);
    run(share.env_remove("https_proxy").env_remove("HTTPS_PROXY")).exits(0);
    assert_eq!(head.read("proxy"), "http://10.0.0.9:3128\n");
    run(share.env("https_proxy", "http://mine:1")).exits(0);
    assert_eq!(head.read("proxy"), "http://mine:1\n");
}

#[test]
fn a_call_that_overruns_ends_with_its_children() {
    let head = head();
    head.script(
        "usr/local/bin/aws",
        r#"/bin/sleep 600 & echo $! >"$4.pid"; wait"#,
    );
    run(&mut command(
        &head,
        &["--read-timeout", "1s", "--timeout", "1ms"],
    ))
    .exits(1);
    wait_until("the child has ended", || !is_alive(head.pid("pool.pid")));
}

#[test]
fn after_a_failed_update_it_needs_force_and_doctor_does_not_advise_it() {
    let head = head();
    head.write(&format!("{SHARED}/update_failed_marker"), "");
    run(&mut command(&head, &[]))
        .exits(2)
        .complains("update_failed_marker exists");
    assert!(!head.exists(COMPUTE) && !dna_check(&head).to_string().contains("dna share"));
    run(&mut command(&head, &["--force"])).exits(0);
    assert!(head.exists(COMPUTE));
}

#[test]
fn a_file_that_it_replaces_keeps_its_mode() {
    let head = head();
    head.write(EXTRA, r#"{"old": 1}"#);
    head.chmod(EXTRA, 0o640);
    run(&mut command(&head, &[])).exits(0);
    assert_eq!((head.mode(EXTRA), head.json(EXTRA)), (0o640, json!({})));
}
