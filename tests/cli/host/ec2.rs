//! `dna share` with the real `aws` program against moto's EC2, and ParallelCluster's real user data.

use std::process::{Command, Stdio};

use base64::Engine;
use nix::sched::{CloneFlags, unshare};
use serde_json::json;

use crate::builtin::node_of_type;
use crate::dna_share::{TEMPLATES, config, head_in_a_region};
use crate::harness::*;

const LOGICAL_IDS: [&str; 2] = [
    "LaunchTemplate0123abcd4567ef89",
    "LoginNodeLaunchTemplate89fe7654dcba3210",
];

fn with_mock<'a>(command: &'a mut Command, head: &Node) -> &'a mut Command {
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", head.path(""))
        .envs([
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:5000"),
            ("AWS_ACCESS_KEY_ID", "made-up"),
            ("AWS_SECRET_ACCESS_KEY", "made-up"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ])
}

/// Fills in the template as CloudFormation's `Fn::Sub` does, and gives it to `aws ec2 OPERATION`.
fn submit(head: &Node, operation: &str, name: &str, kind: &str, version: &str) -> Ran {
    let resources = std::env::var("PCLUSTER_RESOURCES")
        .expect("PCLUSTER_RESOURCES names the aws-parallelcluster package's pcluster/resources");
    let template =
        std::fs::read_to_string(format!("{resources}/{kind}_node/user_data.sh")).unwrap();
    let dna: serde_json::Value =
        serde_json::from_str(&fixture(&format!("dna/{kind}.json")).replace("v0", version)).unwrap();
    let mut pieces = template.split("${");
    let mut user_data = pieces.next().unwrap().to_owned();
    for (name, rest) in pieces.map(|it| it.split_once('}').unwrap()) {
        user_data += &match name {
            "DnaJson" => dna.to_string(),
            "ExtraJson" => fixture("dna/extra.json").trim().to_owned(),
            "PclusterTmpDir" => "/opt/parallelcluster/tmp".to_owned(),
            _ => name
                .strip_prefix('!')
                .map_or("NONE".to_owned(), |it| format!("${{{it}}}")),
        };
        user_data += rest;
    }
    let data = json!({"UserData": base64::engine::general_purpose::STANDARD.encode(user_data)})
        .to_string();
    let mut aws = Command::new("aws");
    aws.args([
        "ec2",
        operation,
        "--region",
        "eu-west-1",
        "--launch-template-name",
        name,
        "--launch-template-data",
        &data,
    ]);
    run(with_mock(&mut aws, head)).exits(0)
}

#[test]
#[ignore = "needs root, aws, moto_server and the aws-parallelcluster package"]
fn nodes_that_lack_their_dna_converge_once_it_is_shared() {
    // Without credentials, `aws` would call the EC2 metadata address.
    unshare(CloneFlags::CLONE_NEWNET).expect("this test needs root");
    run(Command::new("ip").args(["link", "set", "lo", "up"])).exits(0);
    let head = head_in_a_region();
    let _moto = Running::start(
        with_mock(
            Command::new("moto_server").args(["-H", "127.0.0.1", "-p", "5000"]),
            &head,
        )
        .stdout(Stdio::null())
        .stderr(Stdio::null()),
    );
    wait_until("moto listens", || {
        std::net::TcpStream::connect("127.0.0.1:5000").is_ok()
    });
    let created = submit(&head, "create-launch-template", "queue", "compute", "v1").json();
    submit(&head, "create-launch-template", "pool", "login", "v0");
    head.write(
        TEMPLATES,
        config(
            created["LaunchTemplate"]["LaunchTemplateId"]
                .as_str()
                .unwrap(),
            LOGICAL_IDS,
        ),
    );
    head.publish("v1");

    let nodes = ["compute", "login"].map(|kind| {
        let node = node_of_type(kind);
        node.write(SLURM_NAME, kind);
        node.remove(SHARED);
        std::os::unix::fs::symlink(head.path(SHARED), node.path(SHARED)).unwrap();
        node.run(&["--dna-timeout", "1ms"]).exits(1);
        node
    });
    head.run(&["fleet"])
        .exits(1)
        .prints("-dna.json does not exist")
        .prints("run `dna share` on the head node");
    head.run(&["doctor"])
        .exits(1)
        .prints(LOGICAL_IDS[0])
        .prints(LOGICAL_IDS[1])
        .prints("dna share");

    let mut share = head.command(&["dna", "share", "--read-timeout", "2m"]);
    let mut sharing = Running::start(with_mock(&mut share, &head));
    let mut lines = std::io::BufRead::lines(std::io::BufReader::new(
        sharing.child().stdout.take().unwrap(),
    ));
    assert_has(
        &lines.next().unwrap().unwrap(),
        "Shared v1 of LaunchTemplate",
    );
    assert_has(&lines.next().unwrap().unwrap(), "it carries v0, not v1");
    nodes[0].check().exits(0);
    submit(
        &head,
        "create-launch-template-version",
        "pool",
        "login",
        "v1",
    );
    sharing.wait().exits(0);

    let waiting = Running::start(&mut head.command(&["fleet", "wait"]));
    nodes[1].check().exits(0);
    waiting.wait().exits(0).prints("converged, 2 of 2");
    assert_keys(
        &nodes[1].json(DNA)["cluster"],
        json!({"cluster_config_version": "v1", "pool_name": "login", "compute_node_bootstrap_timeout": "900"}),
    );
    head.run(&["doctor"])
        .exits(0)
        .prints("is shared for 2 launch templates");
}
