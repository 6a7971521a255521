//! A whole store of your own. Its "server" is a folder with one file for each record.
//!
//! It stands for any server that can compare and swap. For real locks on files, use `file://`.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crosslock::Result;
use crosslock::backend::{self, Backend, Record, RecordKey, Stored, async_trait};

struct FolderStore(PathBuf);

impl FolderStore {
    /// One request at a time, on a thread that may block.
    async fn request<T: Send + 'static>(
        &self,
        key: &RecordKey,
        act: impl FnOnce(&Path, Option<String>) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        // A real store needs a hash that never changes, such as SHA-256.
        let mut hash = DefaultHasher::new();
        key.hash(&mut hash);
        let (turn, file) = (self.0.join("turn"), self.0.join(format!("{:016x}.json", hash.finish())));
        let request = move || {
            let turn = File::create(turn)?;
            turn.lock()?;
            match fs::read_to_string(&file) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => act(&file, None),
                text => act(&file, Some(text?)),
            }
        };
        tokio::task::spawn_blocking(request).await.map_err(backend::refused)?.map_err(backend::refused)
    }
}

#[async_trait]
impl Backend for FolderStore {
    /// The record's own text, which never repeats.
    type Version = String;

    async fn get(&self, key: &RecordKey) -> Result<Option<Stored<String>>> {
        self.request(key, |file, text| {
            let Some(text) = text else { return Ok(None) };
            let record = Record::from_json(&text).ok_or(ErrorKind::InvalidData)?;
            // A file's time can lag a little behind the clock, and an age must never be too high.
            let age = fs::metadata(file)?.modified()?.elapsed().unwrap_or_default();
            Ok(Some(Stored::new(record, text, age.saturating_sub(Duration::from_millis(100)))))
        })
        .await
    }

    async fn put(
        &self,
        key: &RecordKey,
        record: Record,
        if_version: Option<String>,
    ) -> Result<Option<String>> {
        self.request(key, move |file, text| {
            if text != if_version {
                return Ok(None);
            }
            let (text, draft) = (record.to_json(), file.with_extension("new"));
            fs::write(&draft, &text)?;
            fs::rename(draft, file).map(|()| Some(text))
        })
        .await
    }

    async fn delete(&self, key: &RecordKey, if_version: String) -> Result<bool> {
        self.request(key, move |file, text| {
            if text == Some(if_version) { fs::remove_file(file).map(|()| true) } else { Ok(false) }
        })
        .await
    }
}

fn with_folder<T>(work: impl FnOnce(PathBuf) -> T) -> io::Result<T> {
    let folder = std::env::temp_dir().join(format!("folder-store-{}", std::process::id()));
    fs::create_dir(&folder)?;
    let result = work(folder.clone());
    fs::remove_dir_all(folder).map(|()| result)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    with_folder(|folder| {
        let client = backend::connect("folder://?ttl=10s", move || FolderStore(folder.clone()))?;
        let held = client.lock("invoice:42").acquire_blocking()?;
        println!("fencing token {}", held.fencing_token_blocking()?);
        Ok(held.release_blocking()?)
    })?
}

#[test]
fn keeps_the_contract() {
    with_folder(|folder| crosslock::testing::check_backend(move || FolderStore(folder.clone()))).unwrap();
    main().unwrap();
}
