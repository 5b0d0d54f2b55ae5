//! The archive's connection to PostgreSQL.

use std::cell::RefCell;
use std::collections::HashMap;
use std::error::Error;
use std::io;
use std::time::Duration;

use bytes::BytesMut;
use config::ClusterConfig;
use postgres::config::SslMode;
use postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use postgres::{Client, GenericClient, NoTls};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use storage::archive::sql::{Backend, Guard, Row, Statement, Value};
use storage::{DatabaseError, StorageError};
use sys::files;
use tokio_postgres_rustls::MakeRustlsConnect;

const MIGRATIONS: &[&str] = &[include_str!("../../../schema/postgres/001-records.sql")];
/// What has been added without raising the version, so that older nodes go on delivering. Each has been
/// applied if its table exists.
const ADDITIONS: [(&str, &str); 2] = [
    ("acts", include_str!("../../../schema/postgres/002-enforce.sql")),
    ("sums", include_str!("../../../schema/postgres/003-sums.sql")),
];
/// SQLite's words in the shared queries, and PostgreSQL's for the same.
const DIALECT: [(&str, &str); 3] =
    [("?", "$"), (LIST, "json_array_elements_text("), ("COLLATE BINARY", "COLLATE \"C\"")];
const LIST: &str = "json_each(";
/// For connecting, and for a server that has stopped acknowledging what we send.
const NETWORK_TIMEOUT: Duration = Duration::from_secs(10);
/// Any number will do, as long as all collectors use the same.
const MIGRATION_LOCK: i64 = 0x67_7075_6163_6374;
const SUMMING_LOCK: i64 = MIGRATION_LOCK + 1;

pub struct Postgres {
    url: String,
    client: RefCell<Client>,
    prepared: RefCell<HashMap<String, postgres::Statement>>,
}

/// Lets `?` turn the client's errors into a [`StorageError`], whose crate does not know PostgreSQL.
struct Failure(StorageError);

impl From<postgres::Error> for Failure {
    fn from(error: postgres::Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
        Self(StorageError::Server(causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")))
    }
}

impl Postgres {
    pub fn connect(url: &str, config: &ClusterConfig) -> Result<Self, DatabaseError> {
        let client =
            connect(url, config).map_err(|Failure(fault)| DatabaseError { path: url.into(), fault })?;
        Ok(Self { url: url.to_owned(), client: RefCell::new(client), prepared: RefCell::default() })
    }

    fn with<T>(&self, act: impl FnOnce(&mut Client) -> Result<T, Failure>) -> Result<T, DatabaseError> {
        act(&mut self.client.borrow_mut())
            .map_err(|Failure(fault)| DatabaseError { path: self.url.clone(), fault })
    }

    /// Whether the tables exist. Those of a newer release are refused.
    pub fn is_set_up(&self) -> Result<bool, DatabaseError> {
        self.with(|client| Ok(version(client)? > 0))
    }

    pub fn migrate(&self) -> Result<(), DatabaseError> {
        self.with(|client| {
            let mut is_current = version(client)? == MIGRATIONS.len();
            for (table, _) in ADDITIONS {
                is_current &= has_table(client, table)?;
            }
            if is_current {
                return Ok(());
            }
            let mut transaction = client.transaction()?;
            transaction.execute("SELECT pg_advisory_xact_lock($1)", &[&MIGRATION_LOCK])?;
            transaction
                .batch_execute("CREATE TABLE IF NOT EXISTS schema_version (version BIGINT PRIMARY KEY)")?;
            for (number, migration) in (1i64..).zip(MIGRATIONS).skip(version(&mut transaction)?) {
                transaction.batch_execute(migration)?;
                transaction.execute("INSERT INTO schema_version VALUES ($1)", &[&number])?;
            }
            for (table, addition) in ADDITIONS {
                if !has_table(&mut transaction, table)? {
                    transaction.batch_execute(addition)?;
                }
            }
            Ok(transaction.commit()?)
        })
    }

    fn prepare(&self, client: &mut impl GenericClient, sql: &str) -> Result<postgres::Statement, Failure> {
        if let Some(statement) = self.prepared.borrow().get(sql) {
            return Ok(statement.clone());
        }
        let statement =
            client.prepare(&DIALECT.iter().fold(sql.to_owned(), |sql, (from, to)| sql.replace(from, to)))?;
        // A kept statement keeps its plan. One for a list that was made while a table was small would
        // go on scanning it as it grows.
        if !sql.contains(LIST) {
            self.prepared.borrow_mut().insert(sql.to_owned(), statement.clone());
        }
        Ok(statement)
    }
}

impl Backend for Postgres {
    fn visit_rows(
        &self,
        sql: &str,
        values: Vec<Value>,
        visit: &mut dyn FnMut(Row) -> Result<(), StorageError>,
    ) -> Result<(), DatabaseError> {
        use postgres::fallible_iterator::FallibleIterator;
        self.with(|client| {
            let statement = self.prepare(client, sql)?;
            let rows = client.query_raw(&statement, values.iter().map(Bound))?;
            rows.iterator().try_for_each(|row| visit(convert(&row?)?).map_err(Failure))
        })
    }

    fn write(&self, statements: &[Statement]) -> Result<u64, DatabaseError> {
        self.with(|client| {
            let (mut transaction, mut changed) = (client.transaction()?, 0);
            for (sql, values) in statements {
                let statement = self.prepare(&mut transaction, sql)?;
                let bound: Vec<Bound> = values.iter().map(Bound).collect();
                let values: Vec<&(dyn ToSql + Sync)> = bound.iter().map(|value| value as _).collect();
                changed += transaction.execute(&statement, &values)?;
            }
            transaction.commit()?;
            Ok(changed)
        })
    }

    fn has_table(&self, name: &str) -> Result<bool, DatabaseError> {
        self.with(|client| has_table(client, name))
    }

    fn execute(&self, sql: &str) -> Result<(), DatabaseError> {
        self.with(|client| Ok(client.batch_execute(sql)?))
    }

    fn begin_snapshot(&self) -> &'static str {
        // Compiling a query of many sums takes longer than running it.
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off"
    }

    fn try_lock(&self) -> Result<Option<Guard<'_>>, DatabaseError> {
        self.with(|client| {
            let row = client.query_one("SELECT pg_try_advisory_lock($1)", &[&SUMMING_LOCK])?;
            Ok(row
                .try_get::<_, bool>(0)?
                .then(|| Guard::new(|| self.execute("SELECT pg_advisory_unlock_all()"))))
        })
    }
}

fn connect(url: &str, config: &ClusterConfig) -> Result<Client, Failure> {
    // Our TLS always verifies the server, which is what libpq's stricter modes ask for.
    let url =
        url.replace("sslmode=verify-full", "sslmode=require").replace("sslmode=verify-ca", "sslmode=require");
    let mut settings: postgres::Config = url.parse()?;
    settings
        .connect_timeout(NETWORK_TIMEOUT)
        .tcp_user_timeout(NETWORK_TIMEOUT)
        .keepalives_idle(NETWORK_TIMEOUT);
    settings.application_name("gpuacct");
    if let (None, Ok(user)) = (settings.get_user(), std::env::var("PGUSER")) {
        settings.user(&user);
    }
    // The file is root's. Users bring their own password, if the server wants one.
    let from_file =
        config.password_file.as_ref().map(|path| files::read_text(path).map_err(|error| (path, error)));
    let password = match (std::env::var("PGPASSWORD"), from_file) {
        (Ok(password), _) => Some(password),
        (_, Some(Err((path, error)))) if error.kind() != io::ErrorKind::PermissionDenied => {
            return Err(Failure(StorageError::Server(format!("cannot read {}: {error}", path.display()))));
        }
        (_, text) => text.and_then(Result::ok).map(|text| text.trim_end_matches(['\r', '\n']).to_owned()),
    };
    if let Some(password) = password {
        settings.password(password);
    }
    let wants_tls = match settings.get_ssl_mode() {
        SslMode::Disable => false,
        SslMode::Prefer => config.tls_ca_file.is_some(),
        _ => true,
    };
    Ok(if wants_tls {
        settings.ssl_mode(SslMode::Require).connect(tls(config)?)?
    } else {
        settings.connect(NoTls)?
    })
}

/// Trusts the site's own authority if it names one, and else the system's.
fn tls(config: &ClusterConfig) -> Result<MakeRustlsConnect, Failure> {
    let authorities = match &config.tls_ca_file {
        Some(path) => CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|error| {
            Failure(StorageError::Server(format!("cannot read {}: {error}", path.display())))
        })?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    #[allow(deprecated, reason = "the provider with post-quantum algorithms is a far heavier C build")]
    let provider = rustls::crypto::ring::default_provider();
    let builder =
        rustls::ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| Failure(StorageError::Server(error.to_string())))?;
    Ok(MakeRustlsConnect::new(builder.with_root_certificates(roots).with_no_client_auth()))
}

fn has_table(client: &mut impl GenericClient, name: &str) -> Result<bool, Failure> {
    let rows = client.query_typed("SELECT 1 WHERE to_regclass($1) IS NOT NULL", &[(&name, Type::TEXT)])?;
    Ok(!rows.is_empty())
}

fn version(client: &mut impl GenericClient) -> Result<usize, Failure> {
    if !has_table(client, "schema_version")? {
        return Ok(0);
    }
    let found: i64 =
        client.query_one("SELECT coalesce(max(version), 0) FROM schema_version", &[])?.try_get(0)?;
    let (found, known) = (found as u32, MIGRATIONS.len() as u32);
    if found > known { Err(Failure(StorageError::Newer { found, known })) } else { Ok(found as usize) }
}

fn convert(row: &postgres::Row) -> Result<Row, Failure> {
    let value = |(at, column): (usize, &postgres::Column)| match *column.type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(at).map(Value::from),
        Type::FLOAT8 => row.try_get::<_, Option<f64>>(at).map(Value::from),
        Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(at).map(Value::from),
        _ => row.try_get::<_, Option<String>>(at).map(Value::from),
    };
    Ok(Row(row.columns().iter().enumerate().map(value).collect::<Result<_, _>>()?))
}

#[derive(Debug)]
struct Bound<'a>(&'a Value);

impl ToSql for Bound<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        match self.0 {
            Value::Null => Ok(IsNull::Yes),
            Value::Integer(number) => number.to_sql_checked(kind, out),
            Value::Real(number) => number.to_sql_checked(kind, out),
            // JSON is sent as its text.
            Value::Text(text) if *kind == Type::JSON => text.to_sql(kind, out),
            Value::Text(text) => text.to_sql_checked(kind, out),
            Value::Blob(bytes) => bytes.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
