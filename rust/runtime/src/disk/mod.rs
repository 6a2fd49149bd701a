//! Keeps compiled code and tuning results for later processes.
//!
//! An entry is one file, named after a digest of everything that decides its content, the
//! compiler's build included. Nothing is locked, so no process can hold up or break another.
//! Whatever goes wrong with a read is a miss, and a write that fails is dropped.

mod entry;
mod folder;
mod settings;

use std::hash::Hash;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use self::entry::{CacheKind, CacheLabel};
use self::folder::Folder;
pub use self::settings::set_disk_cache;
use crate::{Digest, Error};

/// A cache folder, and the most bytes that it may hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiskCache {
    pub directory: PathBuf,
    /// With zero, nothing is read or written.
    pub limit: u64,
}

/// A file in the cache.
#[derive(Clone, Debug)]
pub struct CacheEntry {
    pub path: PathBuf,
    /// Absent if the file is damaged or unfinished, or in another version's format.
    pub label: Option<CacheLabel>,
    pub bytes: u64,
    pub last_used: SystemTime,
}

impl DiskCache {
    /// This user's entries, the most recently used first.
    pub fn entries(&self) -> Result<Vec<CacheEntry>, Error> {
        let mut entries = self.with_folder(Folder::list)?;
        for entry in &mut entries {
            entry.label = label_of(&entry.path);
        }
        Ok(entries)
    }

    /// Deletes this user's entries and nothing else, and says how many there were.
    pub fn clear(&self) -> Result<usize, Error> {
        self.with_folder(Folder::clear)
    }

    fn with_folder<T: Default>(&self, work: fn(&Folder) -> io::Result<T>) -> Result<T, Error> {
        match Folder::open(self).and_then(|folder| work(&folder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
            outcome => outcome.map_err(|error| {
                let directory = self.directory.display();
                Error::Invalid(format!("the cache in {directory} cannot be used: {error}"))
            }),
        }
    }
}

fn label_of(path: &Path) -> Option<CacheLabel> {
    let key = Digest::from_hex(path.file_name()?.as_encoded_bytes())?;
    Some(entry::decode(key, &folder::read(path).ok()?.1)?.0)
}

/// The place of one entry in the process's cache, if that is on.
pub(crate) struct Slot {
    place: Option<(DiskCache, Digest)>,
    kind: CacheKind,
}

impl Slot {
    /// `key` must hold everything else that decides the content. Only a bad setting is an error.
    pub fn new(kind: CacheKind, key: impl Hash) -> Result<Self, Error> {
        let cache = Some(DiskCache::current()?).filter(|cache| cache.limit > 0);
        let build = (env!("TILECALL_SOURCE_HASH"), tilecall_codegen::llvm_version());
        Ok(Self { place: cache.map(|cache| (cache, Digest::of_value((build, kind, key)))), kind })
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        let (cache, key) = self.place.as_ref()?;
        let (file, bytes) = folder::read(&Folder::open(cache).ok()?.path_of(*key)).ok()?;
        let (_, content) = entry::decode(*key, &bytes)?;
        // The least recently used go first. A read-only cache evicts nothing anyway.
        let _ = file.set_modified(SystemTime::now());
        Some(content.to_vec())
    }

    pub fn write(&self, kernel: &str, target: impl ToString, content: &[u8]) {
        let Some((cache, key)) = &self.place else { return };
        let label =
            CacheLabel { kind: self.kind, kernel: kernel.to_owned(), target: target.to_string() };
        let bytes = entry::encode(*key, &label, content);
        if let Err(error) = Folder::create(cache).and_then(|folder| folder.write(*key, &bytes)) {
            tracing::warn!(%error, directory = ?cache.directory, "the cache cannot be written");
        }
    }

    pub fn read_json<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&self.read()?).ok()
    }

    pub fn write_json(&self, kernel: &str, target: impl ToString, value: &impl serde::Serialize) {
        if let Some(Ok(content)) = self.place.is_some().then(|| serde_json::to_vec(value)) {
            self.write(kernel, target, &content);
        }
    }
}
