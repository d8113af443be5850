//! One file on disk: creating it, locking it, and making sure that it is still ours.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::paths::{Inode, inode, is_empty, open_private, sibling};
use super::wal::{self, BUSY_TIMEOUT};
use crate::error::Fault;
use crate::migrations::{self, FORMAT_VERSION};
use crate::role::Role;

/// A process that was just killed can hold its lock for a moment longer.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
/// The setting that marks a file as restored from a backup, until the start has handled the restore.
pub(super) const RESTORED: &str = "restored";
const MAGIC: &[u8] = b"SQLite format 3\0";
/// The header byte at this offset is 2 in a file that uses a write-ahead log.
const LOG_MODE_OFFSET: u64 = 18;
const VERSION_OFFSET: usize = 60;
const APPLICATION_ID_OFFSET: usize = 68;

pub(super) struct StoreFile {
    pub path: PathBuf,
    role: Role,
    /// Open for as long as any connection is: closing it would drop SQLite's POSIX locks too.
    handle: File,
    inode: Inode,
    /// The `-wal` and `-shm` files, as SQLite opened them.
    log_files: Vec<(PathBuf, Inode)>,
    lock: File,
}

/// A file whose migration is written, and not yet committed.
pub(super) struct Opening {
    // Declared first, since it must be dropped before the file.
    connection: Connection,
    file: StoreFile,
    /// The version before the migration: 0 for a new file.
    version: i32,
}

impl Opening {
    pub(super) fn is_a_migration(&self) -> bool {
        (1..FORMAT_VERSION).contains(&self.version.into())
    }

    pub(super) fn commit(&self) -> Result<(), Fault> {
        Ok(self.connection.execute_batch("COMMIT")?)
    }

    /// Returns the file and its writing connection.
    pub(super) fn finish(mut self) -> Result<(StoreFile, Connection), Fault> {
        let (file, connection) = (&mut self.file, &self.connection);
        // The log is turned on only now, so that a new file's role and version are in its own header.
        // With no spilling, a transaction that is rolled back needs no room on the disk.
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 16777216; PRAGMA cache_spill = OFF",
        )?;
        wal::checkpoint(connection, self.version == 1)?;
        if self.version == 0 {
            file.handle.sync_all()?;
        }
        for path in ["-wal", "-shm"].map(|suffix| sibling(&file.path, suffix)) {
            file.log_files.push((path.clone(), inode(&path)?));
        }
        file.lock
            .write_all_at(b"The database beside this file has been created.\n", 0)?;
        if !file.role.belongs_to_one_edge() {
            file.lock.unlock()?;
        }
        Ok((self.file, self.connection))
    }
}

impl StoreFile {
    /// Nothing is written to a file that is refused.
    pub(super) fn open(path: &Path, role: Role) -> Result<Opening, Fault> {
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
                let name = role.name();
                tracing::warn!(?path, "other users can read the {name}; chmod 600 it");
            }
        }
        let file = Self {
            lock: lock(path, role, &handle)?,
            path: path.to_owned(),
            role,
            handle,
            inode: (metadata.dev(), metadata.ino()),
            log_files: Vec::new(),
        };
        let connection = file.connect()?;
        let version = file.prepare(&connection)?;
        Ok(Opening {
            connection,
            file,
            version,
        })
    }

    pub(super) fn connect(&self) -> Result<Connection, Fault> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(&self.path, flags)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // Without stable plans, SQLite recompiles a statement with a LIMIT at each use.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(64);
        connection.execute_batch("PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY")?;
        Ok(connection)
    }

    /// Checks the file, and migrates it in a transaction that is left open. Returns its earlier version.
    fn prepare(&self, connection: &Connection) -> Result<i32, Fault> {
        let has_log = !is_empty(&sibling(&self.path, "-wal"));
        let mut log_mode = [0];
        self.handle.read_at(&mut log_mode, LOG_MODE_OFFSET)?;
        if has_log && log_mode != [2] {
            return Err(Fault::ForeignLog);
        }
        if has_log {
            wal::check_belongs(&self.path, connection)?;
        }
        // It holds for a new file only. Receipts fill large pages better, and take fewer writes.
        if self.role == Role::Receipts {
            connection.execute_batch("PRAGMA page_size = 16384")?;
        }
        let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
        let version = pragma("user_version")?;
        if pragma("page_count")? > 0 {
            // The log can hold a newer header than the file does.
            check_identity(self.role, pragma("application_id")?, version)?;
        }
        // What is deleted is overwritten, so that nothing of a pruned receipt stays in the file.
        connection.execute_batch("PRAGMA secure_delete = ON; PRAGMA wal_autocheckpoint = 0")?;
        if (1..FORMAT_VERSION).contains(&version.into()) {
            tracing::info!(path = ?self.path, "migrating the {} to format {FORMAT_VERSION}", self.role.name());
        }
        if version == 1 {
            // Format 1 did not overwrite deleted rows, so rebuild the file to erase them.
            connection
                .execute_batch("PRAGMA temp_store = FILE; VACUUM; PRAGMA temp_store = MEMORY")?;
        }
        // A new file has nothing to lose, so it is synced just once, in `finish`.
        if version == 0 {
            connection.execute_batch("PRAGMA synchronous = OFF")?;
        }
        connection.execute_batch("BEGIN")?;
        if i64::from(version) < FORMAT_VERSION {
            connection.execute_batch(&migrations::for_sqlite(self.role, version))?;
        }
        // Only a backup has a checkpoint's stamp and is not in WAL mode.
        if version > 1 && log_mode != [2] {
            connection.execute(
                "REPLACE INTO settings SELECT ?1, '' FROM log_stamp WHERE stamp > 0",
                [RESTORED],
            )?;
            // The call log beside a restored file is that of the file which it replaces.
            if self.role.belongs_to_one_edge() {
                connection.execute("UPDATE log_start SET salt = random()", [])?;
            }
        }
        // Flush now, so that a full disk fails before any file commits. A new file would be left
        // without a header.
        if version > 0 {
            connection.cache_flush()?;
        }
        Ok(version)
    }

    /// SQLite would go on using a file that was unlinked or overwritten, and lose what it wrote.
    pub(super) fn check_readable(&self) -> Result<Permissions, Fault> {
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

    pub(super) fn check_writable(&self) -> Result<(), Fault> {
        if self.check_readable()?.readonly() {
            return Err(Fault::ReadOnly);
        }
        let is_unchanged = |(path, old): &(PathBuf, _)| inode(path).is_ok_and(|new| new == *old);
        let has_its_log = self.log_files.iter().all(is_unchanged);
        has_its_log.then_some(()).ok_or(Fault::LogRemoved)
    }

    /// Checkpoints the log, unless the file was damaged or replaced, and releases the locks.
    pub(super) fn close(&self, connection: Connection) -> Result<(), Fault> {
        match self.check_writable() {
            Ok(()) | Err(Fault::LogRemoved) => {}
            unsound => return unsound,
        }
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        connection.close().map_err(|(_, error)| error)?;
        self.handle.unlock()?;
        Ok(self.lock.unlock()?)
    }
}

/// An edge keeps the lock of its own files. Shared files are locked only while they are set up.
fn lock(path: &Path, role: Role, database: &File) -> Result<File, Fault> {
    let lock = open_private(&sibling(path, "-lock"))?;
    if !role.belongs_to_one_edge() {
        lock.lock()?;
        return Ok(lock);
    }
    lock_soon(&lock)?;
    // Someone can remove the `-lock` file, so lock the database too.
    lock_soon(database)?;
    Ok(lock)
}

fn lock_soon(file: &File) -> Result<(), Fault> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) if Instant::now() >= deadline => {
                return Err(Fault::InUse);
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

/// Reads the header directly, because opening another program's database could apply its journal.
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
        Some(_) if (1..=FORMAT_VERSION).contains(&version.into()) => Ok(()),
        Some(_) if i64::from(version) > FORMAT_VERSION => Err(Fault::Newer(version.into())),
        _ => Err(Fault::Foreign),
    }
}
