//! One file on disk: creating it, locking it, and making sure that it is still ours.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use crate::store::schema::VERSION;
use crate::store::{Fault, Role};

/// How long a statement waits for another process's lock.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);
/// A process that was just killed can hold its lock for a moment longer.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
const MAGIC: &[u8] = b"SQLite format 3\0";
const VERSION_OFFSET: usize = 60;
const APPLICATION_ID_OFFSET: usize = 68;

pub struct StoreFile {
    path: PathBuf,
    role: Role,
    /// Open for as long as any connection is: closing it would drop SQLite's POSIX locks too.
    handle: File,
    inode: (u64, u64),
    lock: File,
}

/// Creates the folder of `path` if need be, and returns the one name that its file goes by.
pub fn locate(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::IsADirectory.into());
    };
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    path.canonicalize()
        .or_else(|_| Ok(folder.canonicalize()?.join(name)))
}

/// A database and the files that are kept beside it.
pub fn with_siblings(path: &Path) -> [PathBuf; 5] {
    ["", "-wal", "-shm", "-journal", "-lock"].map(|suffix| sibling(path, suffix))
}

fn sibling(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn open_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options
        .read(true)
        .write(true)
        .create(true)
        .mode(0o600)
        .open(path)
}

impl StoreFile {
    /// Returns the file and its writing connection. A file that is refused is not written to.
    pub fn open(path: &Path, role: Role) -> Result<(Self, Connection), Fault> {
        let handle = open_private(path)?;
        let metadata = handle.metadata()?;
        if !metadata.is_file() {
            return Err(Fault::NotADatabase);
        }
        if metadata.permissions().readonly() {
            return Err(Fault::ReadOnly);
        }
        if metadata.len() == 0 {
            handle.set_permissions(Permissions::from_mode(0o600))?;
        } else {
            check_header(&handle, role)?;
            if metadata.mode() & 0o077 != 0 {
                tracing::warn!(
                    ?path,
                    "other users can read the {}; chmod 600 it",
                    role.name()
                );
            }
        }
        let file = Self {
            lock: lock(path, role)?,
            path: path.to_owned(),
            role,
            handle,
            inode: (metadata.dev(), metadata.ino()),
        };
        let connection = file.connect()?;
        file.prepare(&connection)?;
        if !role.belongs_to_one_edge() {
            file.lock.unlock()?;
        }
        Ok((file, connection))
    }

    pub fn connect(&self) -> Result<Connection, Fault> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(&self.path, flags)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(32);
        connection.execute_batch("PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY")?;
        Ok(connection)
    }

    fn prepare(&self, connection: &Connection) -> Result<(), Fault> {
        let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
        // Created before the log is turned on, so that the file's own header says what it is.
        if pragma("page_count")? == 0 {
            let (schema, id) = (self.role.schema(), self.role.application_id());
            connection.execute_batch(&format!(
                "BEGIN; {schema} PRAGMA application_id = {id}; PRAGMA user_version = {VERSION}; COMMIT"
            ))?;
        }
        // The log can hold a newer header than the file does.
        check_identity(
            self.role,
            pragma("application_id")?,
            pragma("user_version")?,
        )?;
        Ok(connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 16777216; PRAGMA fullfsync = ON",
        )?)
    }

    /// SQLite would go on using a file that was unlinked or overwritten, and lose what it wrote.
    pub fn check_readable(&self) -> Result<Permissions, Fault> {
        let metadata = fs::metadata(&self.path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Fault::Replaced,
            _ => error.into(),
        })?;
        if (metadata.dev(), metadata.ino()) != self.inode {
            return Err(Fault::Replaced);
        }
        check_header(&self.handle, self.role)?;
        Ok(metadata.permissions())
    }

    pub fn check_writable(&self) -> Result<(), Fault> {
        match self.check_readable()?.readonly() {
            true => Err(Fault::ReadOnly),
            false => Ok(()),
        }
    }

    /// Folds the log into the file, if the file is sound, and lets the next edge in.
    pub fn close(&self, connection: Connection) -> Result<(), Fault> {
        self.check_writable()?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        connection.close().map_err(|(_, error)| error)?;
        Ok(self.lock.unlock()?)
    }
}

/// An edge keeps the lock of its own files. Shared files are locked only while they are set up.
fn lock(path: &Path, role: Role) -> Result<File, Fault> {
    let lock = open_private(&sibling(path, "-lock"))?;
    if !role.belongs_to_one_edge() {
        lock.lock()?;
        return Ok(lock);
    }
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) if Instant::now() >= deadline => {
                return Err(Fault::InUse);
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

/// Reads the header directly, because opening a stranger's database can roll its journal forward.
fn check_header(file: &File, role: Role) -> Result<(), Fault> {
    let mut header = [0; 100];
    if file.read_at(&mut header, 0)? < header.len() || !header.starts_with(MAGIC) {
        return Err(Fault::NotADatabase);
    }
    let word =
        |offset: usize| i32::from_be_bytes(std::array::from_fn(|index| header[offset + index]));
    check_identity(role, word(APPLICATION_ID_OFFSET), word(VERSION_OFFSET))
}

fn check_identity(role: Role, application_id: i32, version: i32) -> Result<(), Fault> {
    let mut roles = Role::ALL.into_iter();
    match roles.find(|role| role.application_id() == application_id) {
        Some(found) if found != role => Err(Fault::OtherRole(found.name())),
        Some(_) if i64::from(version) == VERSION => Ok(()),
        Some(_) if i64::from(version) > VERSION => Err(Fault::Newer(version.into())),
        _ => Err(Fault::Foreign),
    }
}
