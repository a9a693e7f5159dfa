//! One update that the channel offers, and how it reads in status.

use relsync_api::{
    AvailableUpdate, ClusterReleaseStatus, ConditionStatus, ConditionalUpdate, MatchingRule,
};
use relsync_loader::KnownRisk;
use relsync_model::join_limited;
use relsync_payload::parse_version;
use relsync_source::updates::{Risk, Rule};
use semver::Version;

const MAX_LISTED: usize = 100;
/// For each list, so that no graph can make status too large to store.
const MAX_LISTED_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub(crate) struct UpdateCandidate {
    pub version: Version,
    pub release: AvailableUpdate,
    pub risks: Vec<EvaluatedRisk>,
}

/// A risk, and whether it applies or why that cannot be told.
#[derive(Clone)]
pub(crate) struct EvaluatedRisk {
    pub risk: Risk,
    pub applies: Result<bool, String>,
}

impl EvaluatedRisk {
    pub fn unevaluated(risk: Risk) -> Self {
        Self {
            risk,
            applies: Err("it has not been evaluated yet".into()),
        }
    }

    pub fn known(&self) -> KnownRisk {
        let risk = &self.risk;
        KnownRisk::new(&risk.name, &risk.message, &risk.url, self.applies.clone())
    }

    fn to_status(&self) -> relsync_api::Risk {
        let rule = |rule: &Rule| {
            let (type_, promql) = match rule {
                Rule::Always => ("Always", None),
                Rule::PromQl(query) => ("PromQL", Some(query.clone())),
                Rule::Unknown(type_) => (type_.as_str(), None),
            };
            MatchingRule {
                type_: type_.into(),
                promql,
            }
        };
        let Risk {
            name,
            message,
            url,
            rules,
        } = self.risk.clone();
        relsync_api::Risk {
            name,
            message,
            url,
            matching_rules: rules.iter().map(rule).collect(),
            applies: self
                .applies
                .as_ref()
                .map_or(ConditionStatus::Unknown, |applies| (*applies).into()),
        }
    }

    fn remembered(reported: &relsync_api::Risk) -> Self {
        let relsync_api::Risk {
            name,
            message,
            url,
            matching_rules,
            ..
        } = reported.clone();
        let rule = |rule: MatchingRule| match rule.promql {
            Some(query) => Rule::PromQl(query),
            None if rule.type_ == "Always" => Rule::Always,
            None => Rule::Unknown(rule.type_),
        };
        let rules = matching_rules.into_iter().map(rule).collect();
        let mut evaluated = Self::unevaluated(Risk {
            name,
            message,
            url,
            rules,
        });
        if reported.applies != ConditionStatus::Unknown {
            evaluated.applies = Ok(reported.applies == ConditionStatus::True);
        }
        evaluated
    }
}

impl UpdateCandidate {
    pub fn is_recommended(&self) -> bool {
        self.risks.iter().all(|risk| risk.applies == Ok(false))
    }

    fn conditional(&self) -> ConditionalUpdate {
        let against = || self.risks.iter().filter(|it| it.applies != Ok(false));
        let applying: Vec<_> = against().filter(|it| it.applies.is_ok()).collect();
        let (recommended, reason) = match applying.as_slice() {
            _ if self.is_recommended() => (ConditionStatus::True, "NotExposedToRisks"),
            [] => (ConditionStatus::Unknown, "EvaluationFailed"),
            [only] => (ConditionStatus::False, only.risk.name.as_str()),
            _ => (ConditionStatus::False, "MultipleReasons"),
        };
        let why = |KnownRisk {
                       name,
                       description,
                       applies,
                   }| match applies {
            Ok(_) => format!("{name}: {description}"),
            Err(cause) => format!("{name} cannot be evaluated ({cause}): {description}"),
        };
        ConditionalUpdate {
            release: self.release.clone(),
            risks: self.risks.iter().map(EvaluatedRisk::to_status).collect(),
            recommended,
            reason: reason.to_owned(),
            message: match self.is_recommended() {
                true => "None of its known risks applies to this cluster.".into(),
                false => join_limited(against().map(EvaluatedRisk::known).map(why), 5),
            },
        }
    }
}

/// `availableUpdates` and `conditionalUpdates`.
pub(super) fn for_status(
    candidates: &[UpdateCandidate],
) -> (Vec<AvailableUpdate>, Vec<ConditionalUpdate>) {
    let recommended = candidates
        .iter()
        .filter(|candidate| candidate.is_recommended());
    let risky = candidates
        .iter()
        .filter(|candidate| !candidate.risks.is_empty());
    (
        capped(recommended.map(|candidate| candidate.release.clone())),
        capped(risky.map(UpdateCandidate::conditional)),
    )
}

fn capped<T: serde::Serialize>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut bytes = 0;
    let fits = |item: &T| {
        bytes += serde_json::to_vec(item).map_or(0, |json| json.len());
        bytes <= MAX_LISTED_BYTES
    };
    items.take(MAX_LISTED).take_while(fits).collect()
}

/// The reverse of [`for_status`].
pub(super) fn remembered(reported: &ClusterReleaseStatus) -> Vec<UpdateCandidate> {
    let conditional = reported
        .conditional_updates
        .iter()
        .map(|it| (&it.release, &*it.risks));
    let available = reported
        .available_updates
        .iter()
        .map(|release| (release, &[][..]));
    let candidate = |(release, risks): (&AvailableUpdate, &[relsync_api::Risk])| {
        Some(UpdateCandidate {
            version: parse_version(&release.version).ok()?,
            release: release.clone(),
            risks: risks.iter().map(EvaluatedRisk::remembered).collect(),
        })
    };
    let mut candidates: Vec<_> = conditional.chain(available).filter_map(candidate).collect();
    candidates.sort_by(|a, b| b.version.cmp(&a.version));
    candidates.dedup_by(|a, b| a.version == b.version);
    candidates
}
