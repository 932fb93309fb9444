//! The cluster's launch templates, and the dna in their user data.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use mail_parser::{Encoding, MessageParser, MimeHeaders};
use serde_json::{Map, Value};

use crate::cluster::dna::{Dna, is_plain_file_name};
use crate::cluster::shared_dna::{self, SharedDna};
use crate::common::context::Context;
use crate::common::error::Result;
use crate::common::json::parse_object;
use crate::common::version::Version;
use crate::common::yaml;
use crate::sys::text::shorten;

/// EC2 allows 16 KB. MIME can nest as deeply as it is long, and its parser recurses.
const MAX_USER_DATA_BYTES: usize = 64 << 10;

pub const LIST: &str = "launch-templates-config.json";

pub struct Template {
    /// Its logical id, or its position in the list if that is unusable.
    pub name: String,
    /// The login pool that it is for.
    pub pool: Option<String>,
    /// What selects it for `aws ec2 describe-launch-template-versions`, or why the list cannot say.
    pub arguments: Result<[String; 4], String>,
}

/// The two files, as the user data has them.
pub struct TemplateDna {
    pub dna: String,
    pub extra: String,
    pub version: Option<Version>,
}

/// From `launch-templates-config.json`.
pub fn list(config: &Map<String, Value>) -> Result<Vec<Template>, String> {
    let members = |value: Option<&Value>, name: &str| {
        value
            .and_then(Value::as_object)
            .cloned()
            .ok_or(format!("{name} is missing or not an object"))
    };
    let mut templates = Vec::new();
    for (queue, content) in members(config.get("Queues"), "Queues")? {
        for (resource, content) in members(
            content.get("ComputeResources"),
            &format!("Queues.{queue}.ComputeResources"),
        )? {
            templates.push(template(
                &format!("the compute resource {queue}/{resource}"),
                &content,
            ));
        }
    }
    if let Some(pools) = config.get("LoginPools").filter(|pools| !pools.is_null()) {
        let pools = members(Some(pools), "LoginPools")?;
        templates.extend(pools.iter().map(|(pool, content)| Template {
            pool: Some(pool.clone()),
            ..template(&format!("the login pool {pool}"), content)
        }));
    }
    Ok(templates)
}

fn template(position: &str, content: &Value) -> Template {
    let text = |key: &str| match &content["LaunchTemplate"][key] {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    };
    let logical_id = text("LogicalId").unwrap_or_default();
    if !is_plain_file_name(&logical_id) {
        return Template {
            name: position.to_owned(),
            pool: None,
            arguments: Err(format!(
                "its LogicalId {:?} is not a plain file name",
                shorten(&logical_id, 80)
            )),
        };
    }
    // `aws` would take a leading dash for an option, and would read the file that `file://` names.
    let plain = |key| {
        text(key).filter(|text| {
            !text.is_empty() && !text.starts_with('-') && !text.contains([':', '\0'])
        })
    };
    let by_id = plain("Id").map(|id| ("--launch-template-id", id));
    let arguments = match (
        by_id.or(plain("Name").map(|name| ("--launch-template-name", name))),
        plain("Version"),
    ) {
        (Some((flag, which)), Some(version)) => {
            Ok([flag.to_owned(), which, "--versions".to_owned(), version])
        }
        _ => Err("it needs a usable Version, and an Id or a Name".to_owned()),
    };
    Template {
        name: logical_id,
        pool: None,
        arguments,
    }
}

/// From EC2's answer for one template.
pub fn files(answer: &str) -> Result<TemplateDna, String> {
    let answer: Value = parse_object(answer.as_bytes())
        .map_err(|error| format!("the answer of aws is unusable: {error}"))?;
    let encoded = answer["LaunchTemplateVersions"][0]["LaunchTemplateData"]["UserData"]
        .as_str()
        .ok_or("it has no user data")?;
    if encoded.len() > MAX_USER_DATA_BYTES / 3 * 4 {
        return Err(format!(
            "its user data is larger than {} KiB",
            MAX_USER_DATA_BYTES >> 10
        ));
    }
    let user_data = BASE64
        .decode(encoded.trim())
        .map_err(|error| format!("its user data is not base64: {error}"))?;
    let written =
        written_files(&user_data).map_err(|cause| format!("its user data is unusable: {cause}"))?;
    let file = |name: &str| {
        // Their directory differs from one release of ParallelCluster to the next.
        let entry = written.iter().rfind(|entry| {
            entry["path"]
                .as_str()
                .and_then(|path| path.rsplit('/').next())
                == Some(name)
        });
        let text = entry
            .and_then(|entry| entry["content"].as_str())
            .ok_or(format!("its user data has no {name}"))?;
        let object = parse_object(text.as_bytes())
            .map_err(|error| format!("the {name} in its user data is unusable: {error}"))?;
        Ok::<_, String>((text.to_owned(), Dna(object)))
    };
    let ((dna, parsed), (extra, _)) = (file("dna.json")?, file("extra.json")?);
    Ok(TemplateDna {
        dna,
        extra,
        version: parsed.config_version(),
    })
}

fn written_files(user_data: &[u8]) -> Result<Vec<Value>, String> {
    let mail = MessageParser::new()
        .with_mime_headers()
        .default_header_ignore()
        .parse(user_data)
        .ok_or("it is not MIME")?;
    let mut written = Vec::new();
    for part in mail
        .parts
        .iter()
        .filter(|part| part.is_content_type("text", "cloud-config"))
    {
        // It calls itself ASCII even when a user's attributes are UTF-8, so its charset is not applied.
        let body = match user_data.get(part.offset_body as usize..part.offset_end as usize) {
            Some(raw) if part.encoding == Encoding::None => raw,
            _ => part.contents(),
        };
        let config = yaml::parse(&String::from_utf8_lossy(body))?;
        written.extend(
            config["write_files"]
                .as_array()
                .into_iter()
                .flatten()
                .cloned(),
        );
    }
    Ok(written)
}

/// The cluster's proxy, from the text of `/etc/boto.cfg`.
pub fn proxy(boto: &str) -> Option<String> {
    let value = |wanted| {
        let mut pairs = boto.lines().filter_map(|line| line.split_once(['=', ':']));
        let (_, value) =
            pairs.find(|(key, value)| key.trim() == wanted && !value.trim().is_empty())?;
        Some(value.trim())
    };
    Some(format!(
        "http://{}:{}",
        value("proxy")?,
        value("proxy_port")?
    ))
}

/// Whether asking again may help, going by the error codes that `aws` prints.
pub fn may_pass(error: &str) -> bool {
    [
        "Throttl",
        "RequestLimitExceeded",
        "Unavailable",
        "InternalError",
        "LaunchTemplateName.NotFound",
        "VersionNotFound",
    ]
    .iter()
    .any(|code| error.contains(code))
}

/// The launch templates that the head node lists. The inner error says why that list is unusable.
pub fn read_list(cx: &Context) -> Result<Result<Vec<Template>, String>> {
    let path = cx.shared(LIST);
    let named = |cause| format!("{}: {cause}", path.display());
    Ok(match shared_dna::read(cx, &path)? {
        SharedDna::Ready(config) => list(&config.0).map_err(named),
        SharedDna::NotYet(problem) => Err(problem),
    })
}
