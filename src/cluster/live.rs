//! Reads a live cluster: one paged list of each workload and app kind, then details in proportion to the rollbacks.

use std::collections::BTreeSet;

use futures::future::join_all;
use futures::{StreamExt, stream};

use super::api::Api;
use super::slim::Keep;
use super::{Depth, Error, SYSTEM_NAMESPACE, details};
use crate::config::Config;
use crate::decide::{Ledger, Observation};
use crate::detect;
use crate::model::{Kind, Object, ObjectRef, Objects};

/// Calls in flight at once.
pub const CONCURRENT: usize = 8;

pub const ARGO_CD: [Kind; 2] = [Kind::APPLICATION, Kind::APPLICATION_SET];
pub const FLUX: [Kind; 7] = [
    Kind::KUSTOMIZATION,
    Kind::HELM_RELEASE,
    Kind::GIT_REPOSITORY,
    Kind::HELM_REPOSITORY,
    Kind::OCI_REPOSITORY,
    Kind::HELM_CHART,
    Kind::ARTIFACT_GENERATOR,
];

pub struct Live {
    pub(super) api: Api,
    pub(super) hub: Option<Api>,
    /// Where the ledger is, if not in this cluster. A failure here means no retries, and hides no rollback.
    ledger: Option<Result<Api, Error>>,
    pub(super) config: Config,
}

impl Live {
    pub(super) async fn connect(context: Option<&str>, config: &Config) -> Result<Self, Error> {
        let other = async |context: &Option<String>| Some(Api::connect(Some(context.as_deref()?), config).await);
        Ok(Self {
            api: Api::connect(context, config).await?,
            hub: other(&config.cluster.hub).await.transpose()?,
            ledger: other(&config.retry.ledger.context).await,
            config: config.clone(),
        })
    }

    pub fn name(&self) -> &str {
        &self.api.name
    }

    pub(super) async fn observe(&self, depth: Depth) -> Result<Observation, Error> {
        let with_ledger = self.config.retry.enabled() || depth == Depth::Survey;
        let (discovered, system, ledger) = tokio::join!(self.api.discover(), self.system_namespace(), async {
            if with_ledger { self.ledger_object().await } else { Ok(None) }
        });
        discovered?;
        let system = system?;
        let mut seen = Observation::new(&super::identity(&self.config, system.as_ref()), Objects::default());
        seen.ledger = read_ledger(&ledger);
        seen.problems.extend(seen.ledger.as_ref().err().filter(|_| self.config.retry.enabled()).cloned());
        seen.objects.extend(system.into_iter().chain(ledger.ok().flatten()));
        let scope = &self.config.cluster.namespaces;
        seen.namespaces = (!scope.is_empty()).then(|| scope.iter().cloned().collect());

        self.list_workloads(&mut seen, if depth == Depth::Survey { Keep::Detail } else { Keep::Outline }).await?;
        details::read(&self.api, &mut seen, depth, &self.config).await;
        let traced = depth == Depth::Survey || details::any_rollback(&seen, &self.config);
        self.list_apps(&mut seen, if traced { Keep::Detail } else { Keep::Outline }).await?;
        if traced {
            details::read_config_maps(&self.api, &mut seen).await;
        }
        Ok(seen)
    }

    /// A fresh reading of the ledger and of one workload.
    pub async fn look(&self, identity: &str, workload: &ObjectRef) -> Result<Observation, Error> {
        self.look_at(identity, workload, Depth::Pass).await
    }

    /// The apps in full, and then these workloads with what declares their pods. In that order, no app can speak of a
    /// change that its workload does not show yet.
    pub(super) async fn inspect(&self, seen: &Observation, workloads: &[ObjectRef]) -> Result<Objects, Error> {
        let mut fresh = Observation::new(&seen.identity, seen.objects.of(Kind::HELM_RELEASE).cloned().collect());
        self.list_apps(&mut fresh, Keep::Detail).await?;
        for workload in workloads {
            fresh.objects.extend(self.look_at(&seen.identity, workload, Depth::Survey).await?.objects.iter().cloned());
        }
        Ok(fresh.objects)
    }

    async fn look_at(&self, identity: &str, workload: &ObjectRef, depth: Depth) -> Result<Observation, Error> {
        let mut seen = Observation::new(identity, Objects::default());
        if self.config.retry.enabled() {
            seen.ledger = self.ledger().await;
        }
        if let Some(kind) = detect::kind_of(workload) {
            self.api.ensure_absence_is_real(kind).await?;
            seen.objects.extend(self.api.get(kind, &workload.namespace, &workload.name).await?);
        }
        let mut failures = details::read(&self.api, &mut seen, depth, &self.config).await;
        failures.remove(workload).map_or(Ok(seen), Err)
    }

    pub async fn ledger(&self) -> Result<Ledger, String> {
        read_ledger(&self.ledger_object().await)
    }

    /// The API server and namespace of the ledger.
    pub(super) fn ledger_home(&self) -> Result<(&Api, &str), Error> {
        let api = self.ledger.as_ref().map_or(Ok(&self.api), |other| other.as_ref().map_err(Error::clone))?;
        Ok((api, self.config.retry.ledger.namespace.as_deref().unwrap_or(api.default_namespace())))
    }

    async fn ledger_object(&self) -> Result<Option<Object>, Error> {
        let (api, namespace) = self.ledger_home()?;
        api.get(Kind::CONFIG_MAP, namespace, &self.config.retry.ledger.name).await
    }

    /// Only a plain refusal counts as having none. Any other failure would change the identity for one pass.
    async fn system_namespace(&self) -> Result<Option<Object>, Error> {
        if self.config.cluster.name.as_ref().is_some_and(|name| !name.is_empty()) {
            return Ok(None);
        }
        match self.api.get(Kind::NAMESPACE, "", SYSTEM_NAMESPACE).await {
            Err(error) if error.is_forbidden() => Ok(None),
            other => other,
        }
    }

    async fn list_workloads(&self, seen: &mut Observation, keep: Keep) -> Result<(), Error> {
        let everywhere = [String::new()];
        let scope = &self.config.cluster.namespaces;
        let namespaces = if scope.is_empty() { &everywhere[..] } else { scope };
        let mut lists = Vec::new();
        for kind in detect::kinds() {
            seen.unlisted.extend(self.api.skips(kind).then_some(kind.name));
            for namespace in namespaces {
                lists.push(async move { (kind, self.api.list(kind, namespace, None, keep).await) });
            }
        }
        for (kind, listed) in stream::iter(lists).buffered(CONCURRENT).collect::<Vec<_>>().await {
            match listed {
                Ok(objects) => seen.objects.extend(objects),
                Err(error) if error.is_forbidden() => {
                    seen.unlisted.insert(kind.name);
                    seen.problems.push(format!("{error}; or narrow the pass with --namespace or `cluster.skip_kinds`"));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn list_apps(&self, seen: &mut Observation, keep: Keep) -> Result<(), Error> {
        if let Some(hub) = &self.hub {
            hub.discover().await?;
        }
        // With no namespaces in the way, the list of workloads has brought every HelmRelease.
        let listed = |kind: &Kind| *kind == Kind::HELM_RELEASE && self.config.cluster.namespaces.is_empty();
        let local = ARGO_CD.into_iter().chain(FLUX).filter(|kind| !listed(kind)).map(|kind| (&self.api, kind));
        let remote = self.hub.iter().flat_map(|hub| ARGO_CD.map(|kind| (hub, kind)));
        let lists: Vec<_> = local.chain(remote).map(|(api, kind)| self.list_app(api, kind, keep)).collect();
        for listed in join_all(lists).await {
            match listed {
                Ok(mut objects) => {
                    // The details of a HelmRelease in scope were read for its first reading, so that one stays.
                    objects.retain(|it| !(it.is(Kind::HELM_RELEASE) && self.config.cluster.in_scope(it.namespace())));
                    seen.objects.extend(objects);
                }
                Err(error) if error.is_forbidden() => seen.problems.push(format!(
                    "{error}; or name their namespace in `cluster.app_namespaces`, or their kind in `cluster.skip_kinds`"
                )),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Across the cluster, or failing that in each configured namespace that trueup may read.
    async fn list_app(&self, api: &Api, kind: Kind, keep: Keep) -> Result<Vec<Object>, Error> {
        let forbidden = match api.list(kind, "", None, keep).await {
            Err(error) if error.is_forbidden() => error,
            other => return other,
        };
        let cluster = &self.config.cluster;
        let namespaces =
            cluster.namespaces.iter().chain(&cluster.app_namespaces).chain([&self.config.argocd.namespace]);
        let mut allowed: Option<Vec<Object>> = None;
        for namespace in namespaces.collect::<BTreeSet<_>>() {
            match api.list(kind, namespace, None, keep).await {
                Ok(objects) => allowed.get_or_insert_default().extend(objects),
                Err(error) if error.is_forbidden() => {}
                Err(error) => return Err(error),
            }
        }
        allowed.ok_or(forbidden)
    }
}

fn read_ledger(read: &Result<Option<Object>, Error>) -> Result<Ledger, String> {
    match read {
        Ok(Some(config_map)) => Ledger::read(config_map),
        Ok(None) => Ok(Ledger::default()),
        Err(error) => Err(format!("the retry ledger is unreadable: {error}")),
    }
}
