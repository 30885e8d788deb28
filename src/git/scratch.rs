//! A bare repository for one fetch or one commit, which borrows its objects and is then thrown away.

use std::fs;
use std::path::PathBuf;

use git2::{Oid, Repository};
use tempfile::TempDir;

use super::Error;
use super::objects::Objects;

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new(directory: TempDir, objects: &Objects) -> Result<Self, Error> {
        let path = directory.path();
        for name in ["objects/info", "objects/pack", "refs/heads"] {
            fs::create_dir_all(path.join(name))?;
        }
        fs::write(path.join("HEAD"), "ref: refs/heads/none\n")?;
        fs::write(path.join("objects/info/alternates"), format!("{}\n", objects.directory.display()))?;
        Ok(Self(directory))
    }

    /// Tells a server that these commits are here already.
    pub fn offer(&self, commits: &[Oid]) -> Result<(), Error> {
        let write = |id: &Oid| fs::write(self.0.path().join(format!("refs/heads/{id}")), format!("{id}\n"));
        Ok(commits.iter().try_for_each(write)?)
    }

    /// The repository, with its history cut off at these commits so that nothing looks for their parents.
    pub fn open(&self, cut_off: &[Oid]) -> Result<Repository, Error> {
        fs::write(self.0.path().join("shallow"), cut_off.iter().map(|id| format!("{id}\n")).collect::<String>())?;
        Ok(Repository::open_bare(self.0.path())?)
    }

    pub fn packs(&self) -> PathBuf {
        self.0.path().join("objects/pack")
    }
}
