//! A language model's shape, from a Hugging Face `config.json` or from a preset.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use serde_json::{Map, Value};

use crate::text::{self, FileKind};
use crate::units::{Parsed, Sweep, join, parse_list, printable};

type Keys = Map<String, Value>;

static PRESETS: LazyLock<Keys> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../models.json")).expect("the presets are JSON"));

/// Where a model of several parts has its language model.
const SECTIONS: [&str; 3] = ["text_config", "llm_config", "language_config"];
/// With any of these, the layers do not all keep a key and a value for each head.
const OTHER_CACHES: [&str; 19] = [
    "is_encoder_decoder",
    "cross_attention_layers",
    "multi_query",
    "multi_query_attention",
    "new_decoder_architecture",
    "state_size",
    "mamba_d_state",
    "ssm_cfg",
    "hybrid_override_pattern",
    "layers_block_type",
    "block_types",
    "lru_width",
    "attn_type_list",
    "linear_attn_config",
    "full_attention_interval",
    "full_attn_idxs",
    "block_configs",
    "num_kv_shared_layers",
    "global_head_dim",
];
const ATTENTION_LAYERS: [&str; 3] = ["full_attention", "sliding_attention", "chunked_attention"];
const DECODERS: [&str; 2] = ["ForCausalLM", "LMHeadModel"];
const LARGEST_NUMBER: u64 = 1 << 20;
const LONGEST_NAME: usize = 200;

#[derive(Clone, Debug)]
pub struct ModelConfig {
    pub name: String,
    /// As in "text_config.", for messages.
    prefix: String,
    keys: Arc<Keys>,
}

/// What one GPU keeps of a KV cache.
#[derive(Debug, PartialEq)]
pub struct CacheShape {
    pub layers: u64,
    /// For one token in one layer.
    pub elements: u64,
}

#[derive(Clone)]
pub struct ExpertShape {
    pub width: u64,
    pub experts: u64,
    pub experts_per_token: u64,
}

pub fn models(text: &str) -> Parsed<Sweep<ModelConfig>> {
    parse_list(text, ModelConfig::open)
}

impl ModelConfig {
    /// A preset, a file, or a folder that has a `config.json`.
    pub fn open(given: &str) -> Parsed<Self> {
        let path = Path::new(given);
        let path = if path.is_dir() { path.join("config.json") } else { path.to_owned() };
        let preset = PRESETS.iter().find(|(name, _)| name.eq_ignore_ascii_case(given));
        if let (Some((name, keys)), false) = (preset, path.is_file()) {
            return Self::parse(name, &keys.to_string());
        }
        if given != "-" && !path.exists() {
            let presets = join(PRESETS.keys(), ", ");
            return Err(format!(
                "there is no file {}; give a model's config.json, or one of {presets}",
                path.display()
            ));
        }
        let source = text::read(&path, FileKind::Model).map_err(|error| error.to_string())?;
        Self::parse(given.strip_suffix("/config.json").filter(|folder| *folder != ".").unwrap_or(given), &source)
    }

    pub fn parse(name: &str, source: &str) -> Parsed<Self> {
        let whole: Keys = serde_json::from_str(source)
            .map_err(|error| format!("it is not a JSON object ({error}); give the model's config.json as published"))?;
        let section =
            SECTIONS.into_iter().find_map(|key| Some((format!("{key}."), whole.get(key)?.as_object()?.clone())));
        let (prefix, keys) = section.unwrap_or((String::new(), whole));
        let skipped = name.chars().count().saturating_sub(LONGEST_NAME);
        Ok(Self { name: printable(&String::from_iter(name.chars().skip(skipped))), prefix, keys: Arc::new(keys) })
    }

    /// What is null, false, 0 or empty says nothing.
    fn get(&self, key: &str) -> Option<&Value> {
        let is_set = |value: &&Value| !matches!(value.to_string().as_str(), "null" | "false" | "0" | "[]" | "{}");
        self.keys.get(key).filter(is_set)
    }

    fn number(&self, key: &str) -> Parsed<u64> {
        let Self { prefix, .. } = self;
        let Some(value) = self.keys.get(key).filter(|value| !value.is_null()) else {
            return Err(format!(
                "it has no {prefix}{key}. If the model is a transformer's decoder, add that key with the value that it uses"
            ));
        };
        let number = value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as u64);
        let number = number.filter(|number| (1..=LARGEST_NUMBER).contains(number));
        number.ok_or_else(|| {
            format!(
                "{prefix}{key} is {value:.40}, and must be a whole number from 1 to {LARGEST_NUMBER}",
                value = value.to_string()
            )
        })
    }

    fn refuse_other_architectures(&self) -> Parsed<()> {
        let list = |key| self.get(key).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
        let mut wrong = OTHER_CACHES.into_iter().find(|key| self.get(key).is_some());
        if list("layer_types").any(|kind| !ATTENTION_LAYERS.contains(&kind)) {
            wrong = Some("layer_types");
        }
        // An encoder has the same other keys as a decoder of the time before grouped queries.
        let has_cache = self.get("num_key_value_heads").or(self.get("kv_lora_rank")).is_some();
        if !has_cache && self.get("architectures").is_some() && !self.is_named_a_decoder() {
            wrong = wrong.or(Some("architectures"));
        }
        let Some((key, value)) = wrong.map(|key| (key, printable(&self.keys[key].to_string()))) else { return Ok(()) };
        Err(format!(
            "{}{key} is {value:.60}, so its cache does not follow from num_key_value_heads or kv_lora_rank in every layer. \
             Measure its pages with `bw read,write --access random -s BYTES`",
            self.prefix
        ))
    }

    fn is_named_a_decoder(&self) -> bool {
        let mut names =
            self.get("architectures").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
        names.any(|name| DECODERS.iter().any(|end| name.ends_with(end)))
    }

    /// With `tp` GPUs in tensor parallelism.
    pub fn cache(&self, tp: u64) -> Parsed<CacheShape> {
        self.refuse_other_architectures()?;
        let (layers, heads) = (self.number("num_hidden_layers")?, self.number("num_attention_heads")?);
        let undivided = |key: &str, count| {
            let fits =
                |tp: &u64| heads.is_multiple_of(*tp) && (tp.is_multiple_of(count) || u64::is_multiple_of(count, *tp));
            let choices = join((1..=heads.min(64)).filter(fits), ", ");
            Err(format!("--tp {tp} does not divide {}{key}, which is {count}; choose from {choices}", self.prefix))
        };
        let is_mla = self.get("kv_lora_rank").is_some();
        // A nested config leaves out what has its class's default, which need not be one for each head.
        let has_one_for_each =
            self.get("num_key_value_heads").is_none() && self.prefix.is_empty() && self.is_named_a_decoder();
        let kv_heads = if is_mla || has_one_for_each { heads } else { self.number("num_key_value_heads")? };
        if kv_heads != heads && !kv_heads.is_multiple_of(tp) && !tp.is_multiple_of(kv_heads) {
            return undivided("num_key_value_heads", kv_heads);
        } else if !heads.is_multiple_of(tp) {
            return undivided("num_attention_heads", heads);
        } else if is_mla {
            return Ok(CacheShape {
                layers,
                elements: self.number("kv_lora_rank")? + self.number("qk_rope_head_dim")?,
            });
        }
        Ok(CacheShape { layers, elements: 2 * (kv_heads / tp).max(1) * self.head_size(heads)? })
    }

    fn head_size(&self, heads: u64) -> Parsed<u64> {
        // These have a default of their own, which is not the width over the heads.
        let family = self.get("model_type").and_then(Value::as_str).unwrap_or_default();
        let needs_its_own = family.starts_with("gemma") || ["qwen3", "llama4_text", "gpt_oss"].contains(&family);
        let size =
            if self.get("head_dim").is_some() || needs_its_own || !self.number("hidden_size")?.is_multiple_of(heads) {
                self.number("head_dim")?
            } else {
                self.number("hidden_size")? / heads
            };
        match ["v_head_dim", "kv_channels", "attention_head_dim"]
            .into_iter()
            .find(|key| self.get(key).is_some_and(|own| own != size))
        {
            Some(key) => Err(format!(
                "{}{key} differs from the head size of {size}, so the size of a page is unclear",
                self.prefix
            )),
            None => Ok(size),
        }
    }

    /// What it has, and [`Self::cache`] takes no account of.
    pub fn simplifications(&self) -> impl Iterator<Item = &'static str> {
        let is_off = self.keys.get("use_sliding_window").is_some_and(|used| used == false);
        let window = self.get("sliding_window").or(self.get("attention_chunk_size")).filter(|_| !is_off);
        let indexer = self.get("index_head_dim").map(|_| "an indexer, whose own cache this leaves out");
        window.map(|_| "a sliding window, and this moves every token of every layer").into_iter().chain(indexer)
    }

    pub fn experts(&self) -> Parsed<ExpertShape> {
        let Some(key) =
            ["n_routed_experts", "num_experts", "num_local_experts"].into_iter().find(|key| self.get(key).is_some())
        else {
            return Err(format!(
                "it has no {}n_routed_experts, num_experts or num_local_experts; give a mixture of experts, such as deepseek-r1",
                self.prefix
            ));
        };
        let (experts, experts_per_token) = (self.number(key)?, self.number("num_experts_per_tok")?);
        if experts_per_token > experts {
            return Err(format!("{}num_experts_per_tok is above {key}", self.prefix));
        }
        Ok(ExpertShape { width: self.number("hidden_size")?, experts, experts_per_token })
    }
}
