//! The one table of other programs' URL options, and what becomes of each. Any option that is neither here nor a
//! store's own is an error.
//!
//! An option is ignored only if it cannot change which server is reached, who logs in, or how safely.

use self::Rule::{ConnectTimeout, Ignored, Means, Only, Refused};
use super::StoreUrl;
use crate::base::{Error, Result};

enum Rule {
    /// It tunes the other program's pool, queries, retries or logs.
    Ignored,
    /// Another name for an option that the store reads.
    Means(&'static str),
    /// `connect_timeout` in this unit. It is matched by its exact spelling, since any other is a misspelling of ours.
    ConnectTimeout(&'static str),
    /// These values ask for what is done anyway. Others are refused, for this reason.
    Only(&'static str, &'static str),
    Refused(&'static str),
}

const SQL: &str = "postgres mysql";
const NO: &str = "false 0 no off";
const TLS_VERSIONS: &str = "the version of TLS is always 1.2 or 1.3";

/// The stores, the rule, and the options. Of two that differ only in case, `-` and `_`, the exact one applies.
#[rustfmt::skip]
const TABLE: &[(&str, Rule, &str)] = &[
    (SQL, Means("user"), "username"),
    (SQL, Means("password"), "passwd password1"),
    (SQL, Means("dbname"), "database db"),
    (SQL, Means("socket"), "unix_socket unix_sock socketPath"),
    (SQL, Means("sslrootcert"), "ssl_ca serverSslCert"),
    (SQL, Means("ssl_verify_cert"), "sslverify"),
    (SQL, Means("search_path"), "schema currentSchema schema_search_path search_path"),
    ("mysql", Means("enable_cleartext_plugin"), "allowCleartextPasswords"),
    ("redis", Means("db"), "database virtual_host"),
    ("redis", Means("tls"), "ssl"),
    ("redis", Means("master_name"), "master_name sentinelMasterId sentinel_service service_name redis_sentinel"),
    ("redis", Means("sentinel_password"), "sentinel_password"),
    ("redis", Means("sentinel_username"), "sentinel_username"),
    ("redis", Means("tls_ca"), "ssl_ca_certs"),
    ("redis", Means("tls_cert"), "ssl_certfile"),
    ("redis", Means("tls_key"), "ssl_keyfile"),
    ("postgres", ConnectTimeout("s"), "connectTimeout"),
    ("mysql redis", ConnectTimeout("ms"), "connectTimeout"),
    ("mongodb", ConnectTimeout("ms"), "connectTimeoutMS"),
    ("s3", Means("endpoint"), "endpoint_url endpoint_override aws_endpoint aws_endpoint_url"),
    ("s3", Means("region"), "region_name aws_region"),
    ("mongodb", Means("tlsCAFile"), "tls_ca sslCA"),

    // libpq. Its GSSAPI and OAuth settings matter only if the server asks for such a login, which fails.
    (SQL, Ignored, "client_encoding gssdelegation gsslib keepalives keepalives_count keepalives_idle \
        keepalives_interval krbsrvname load_balance_hosts max_protocol_version oauth_client_id oauth_client_secret \
        oauth_issuer oauth_scope sslcompression sslkeylogfile tcp_user_timeout"),
    // The server's own settings, which many drivers pass on.
    (SQL, Ignored, "DateStyle extra_float_digits idle_in_transaction_session_timeout lock_timeout \
        sql_mode statement_timeout timezone transaction_isolation tx_isolation wait_timeout"),
    // pgjdbc.
    (SQL, Ignored, "allowEncodingChanges assumeMinServerVersion autosave binaryTransfer binaryTransferDisable \
        binaryTransferEnable cancelSignalTimeout defaultRowFetchSize disableColumnSanitiser \
        hostRecheckSeconds loggerFile loggerLevel loginTimeout logServerErrorDetail logUnclosedConnections \
        preferQueryMode preparedStatementCacheQueries preparedStatementCacheSizeMiB prepareThreshold readOnly \
        readOnlyMode receiveBufferSize recvBufferSize reWriteBatchedInserts sendBufferSize socketTimeout stringtype \
        tcpKeepAlive tcpNoDelay"),
    // MySQL Connector/J.
    (SQL, Ignored, "allowLoadLocalInfile allowMultiQueries allowPublicKeyRetrieval allowUrlInLocalInfile \
        alwaysSendSetIsolation autoDeserialize autoReconnect autoReconnectForPools cacheCallableStmts \
        cachePrepStmts cacheResultSetMetadata cacheServerConfiguration characterEncoding characterSetResults \
        connectionAttributes connectionCollation connectionTimeZone createDatabaseIfNotExist \
        defaultAuthenticationPlugin defaultFetchSize elideSetAutoCommits failOverReadOnly \
        forceConnectionTimeZoneToSession initialTimeout interactiveClient jdbcCompliantTruncation logger \
        logSlowQueries maintainTimeStats maxAllowedPacket maxReconnects noAccessToProcedureBodies \
        nullCatalogMeansCurrent nullDatabaseMeansCurrent prepStmtCacheSize prepStmtCacheSqlLimit preserveInstants \
        profileSQL rewriteBatchedStatements sendFractionalSeconds serverRSAPublicKeyFile serverTimezone \
        sessionVariables tinyInt1isBit transformedBitIsBoolean useAffectedRows useCompression useConfigs \
        useCursorFetch useInformationSchema useJDBCCompliantTimezoneShift useLegacyDatetimeCode \
        useLocalSessionState useLocalTransactionState useOldAliasMetadataBehavior useServerPrepStmts useTimezone \
        useUnicode yearIsDateType zeroDateTimeBehavior"),
    // pgx, lib/pq and go-sql-driver.
    (SQL, Ignored, "allowAllFiles allowFallbackToPlaintext allowOldPasswords binary_parameters checkConnLiveness \
        clientFoundRows columnsWithAlias default_query_exec_mode description_cache_capacity interpolateParams \
        krbspn loc multiStatements parseTime pool_health_check_period pool_max_conn_idle_time \
        pool_max_conn_lifetime pool_max_conn_lifetime_jitter pool_max_conns pool_min_conns pool_min_idle_conns \
        pool_ping_timeout prefer_simple_protocol rejectReadOnly statement_cache_capacity statement_cache_mode \
        timeTruncate"),
    // Prisma, node-postgres and Postgres.js.
    (SQL, Ignored, "connection_limit connectionTimeoutMillis fetch_types idleTimeoutMillis max \
        max_connection_lifetime max_idle_connection_lifetime max_lifetime pool_timeout prefer_socket prepare \
        query_timeout statement_cache_size uselibpqcompat"),
    // mysql2 for Node.
    (SQL, Ignored, "acquireTimeout bigNumberStrings charsetNumber compress connectAttributes dateStrings debug \
        decimalNumbers disableEval enableKeepAlive flags gracefulEnd insecureAuth jsonStrings keepAliveInitialDelay \
        maxIdle maxPreparedStatements multipleStatements namedPlaceholders nestTables noBackslashEscapes pipelining \
        queueLimit resetOnRelease rowsAsArray serverPublicKey stringifyObjects supportBigNumbers trace typeCast \
        waitForConnections"),
    // SQLAlchemy and its drivers. It is the server that chooses the login's plugin.
    (SQL, Ignored, "async_fallback auth_plugin binary_prefix buffered charset client_flag collation command_timeout \
        connection_timeout consume_results get_warnings init_command local_infile max_cacheable_statement_size \
        max_cached_statement_lifetime pool_name pool_reset_session pool_size prepared_statement_cache_size \
        program_name raise_on_warnings read_timeout timeout use_pure write_timeout"),
    // Django, django-environ and dj-database-url.
    (SQL, Ignored, "assume_role atomic_requests autocommit conn_health_checks conn_max_age \
        disable_server_side_cursors engine isolation_level server_side_binding"),
    // Rails, Laravel and Doctrine.
    (SQL, Ignored, "advisory_locks checkout_timeout connection_retries database_tasks encoding idle_timeout \
        migrations_paths min_messages pool prefix_indexes prepared_statements reaping_frequency reconnect \
        retry_deadline schema_dump serverVersion statement_limit sticky strict template"),
    // Supabase, Vercel and TablePlus.
    (SQL, Ignored, "advancedSafeModeLevel driverVersion env lazyload name safeModeLevel statusColor supa \
        usePrivateKey workaround"),
    // redis-py and Celery.
    ("redis", Ignored, "client_name decode_responses encoding encoding_errors health_check_interval \
        legacy_responses lib_name lib_version max_connections protocol retry_on_error retry_on_timeout \
        single_connection_client socket_connect_timeout socket_keepalive socket_read_size socket_timeout timeout \
        visibility_timeout"),
    // Django's cache, whose prefix and version are for its entries.
    ("redis", Ignored, "binary client_class close_connection compressor connection_pool_class ignore_exceptions \
        key_function key_prefix parser_class pickle_version pool_class serializer version"),
    // ioredis.
    ("redis", Ignored, "autoResendUnfulfilledCommands autoResubscribe blockingTimeout clientInfoTag commandTimeout \
        connectionName disableClientInfo disconnectTimeout enableAutoPipelining enableOfflineQueue enableReadyCheck \
        family keepAlive lazyConnect maxLoadingRetryTime maxRetriesPerRequest noDelay readOnly stringNumbers"),
    // go-redis.
    ("redis", Ignored, "conn_max_idle_time conn_max_lifetime conn_max_lifetime_jitter dial_timeout idle_timeout \
        max_active_conns max_concurrent_dials max_conn_age max_idle_conns max_retries max_retry_backoff \
        min_idle_conns min_retry_backoff pool_fifo pool_size pool_timeout read_timeout write_timeout"),
    // Laravel, Symfony and Rails.
    ("redis", Ignored, "backoff_algorithm backoff_base backoff_cap lazy persistent persistent_id \
        read_write_timeout reconnect_attempts retry_interval tcp_keepalive"),
    // MongoDB's drivers and Mongoose. Locks always use the primary and a majority, whatever these ask for.
    ("mongodb", Ignored, "w wtimeout wtimeoutMS journal j fsync safe readConcernLevel readPreference \
        readPreferenceTags maxStalenessSeconds localThresholdMS retryReads retryWrites"),
    ("mongodb", Ignored, "autoCreate autoIndex autoReconnect bufferCommands compressors connect family keepAlive \
        keepAliveInitialDelay maxConnecting maxPoolSize minPoolSize monitorCommands noDelay poolSize \
        serverSelectionTimeoutMS serverSelectionTryOnce socketTimeoutMS timeoutMS useCreateIndex useFindAndModify \
        useNewUrlParser useUnifiedTopology uuidRepresentation waitQueueMultiple waitQueueTimeoutMS \
        zlibCompressionLevel"),

    (SQL, Only("read-write primary master any preferPrimary", "locks are taken on the primary"),
        "target_session_attrs targetServerType"),
    (SQL, Only(NO, "locks need an ordinary connection"), "replication"),
    (SQL, Only("3.0", "the protocol's version is 3.0"), "min_protocol_version"),
    (SQL, Only("prefer allow disable", "there is no GSSAPI; use sslmode=verify-full"), "gssencmode"),
    (SQL, Only("1 true", "the host's name is always sent"), "sslsni"),
    (SQL, Only("allow", "a client certificate is sent if there is one"), "sslcertmode"),
    (SQL, Only("1 true", "the server chooses how to log in"), "allowNativePasswords"),
    (SQL, Only("false 0", "use sslmode"), "trustServerCertificate tLSMode"),
    (SQL, Only("TLSv1 TLSv1.1 TLSv1.2", TLS_VERSIONS), "ssl_min_protocol_version"),
    (SQL, Only("TLSv1.3", TLS_VERSIONS), "ssl_max_protocol_version"),
    (SQL, Only("TLSv1.2 TLSv1.2,TLSv1.3 TLSv1.3,TLSv1.2 TLSv1,TLSv1.1,TLSv1.2", TLS_VERSIONS),
        "tlsVersions enabledTLSProtocols"),
    ("redis", Only("769 770 771", TLS_VERSIONS), "ssl_min_version"),
    ("redis", Only("tcp", "write the scheme at the start of the URL"), "scheme"),
    ("redis", Only(NO, "revocation is not checked"), "ssl_validate_ocsp ssl_validate_ocsp_stapled"),

    (SQL, Refused("give the certificate and key as PEM files, in sslcert and sslkey"),
        "sslidentity clientCertificateKeyStoreUrl clientCertificateKeyStorePassword clientCertificateKeyStoreType"),
    (SQL, Refused("name one PEM file of authorities in sslrootcert"),
        "sslcapath trustCertificateKeyStoreUrl trustCertificateKeyStorePassword trustCertificateKeyStoreType"),
    (SQL, Refused("Java's classes cannot be loaded; use sslmode and sslrootcert"),
        "sslfactory sslfactoryarg sslhostnameverifier sslpasswordcallback"),
    (SQL, Refused("revocation lists are not checked"), "sslcrl sslcrldir sslcrlpath"),
    (SQL, Refused("it cannot be enforced; use sslmode=verify-full to keep out impostors"),
        "require_auth requirepeer"),
    (SQL, Refused("only one password can be given"),
        "password2 password3 passwordSha1 scram_client_key scram_server_key"),
    (SQL, Refused("it can name another server; write the host and login in the URL"),
        "read_default_file read_default_group default_file default_group option_files"),
    (SQL, Refused("only direct connections are made; name the address of a local proxy instead"),
        "socketFactory socketFactoryArg cloudSqlInstance socksProxyHost socksProxyPort"),
    ("postgres mysql redis", Refused("give a key that is not encrypted"), "sslpassword ssl_key_password"),
    ("postgres mysql redis", Refused("the ciphers cannot be chosen"),
        "sslcipher ssl_ciphers tlsCiphersuites enabledSSLCipherSuites"),
    ("postgres mysql redis", Refused("to put text in front of every lock's name, use lock_prefix"),
        "prefix keyPrefix global_keyprefix namespace"),
    ("redis", Refused("name one PEM file of authorities in tls_ca"), "ssl_ca_data ssl_ca_path"),
    ("redis", Refused("revocation is not checked"), "ssl_include_verify_flags ssl_ocsp_expected_cert"),
    ("redis", Refused("write the user and password in the URL"), "credential_provider"),
];

/// Drivers spell one option `ssl-mode`, `ssl_mode`, `sslmode` and `sslMode`.
pub(crate) fn plain(text: &str) -> String {
    text.replace(['-', '_'], "").to_ascii_lowercase()
}

fn rule_for(store: &str, option: &str) -> Option<&'static Rule> {
    let rows = TABLE.iter().filter(|(stores, ..)| stores.split(' ').any(|known| known == store));
    let mut rules = rows.flat_map(|(_, rule, names)| names.split(' ').map(move |name| (name, rule)));
    let exact = rules.clone().find(|(name, _)| *name == option);
    let option = plain(option);
    let found = exact
        .or_else(|| rules.find(|(name, rule)| !matches!(rule, ConnectTimeout(_)) && plain(name) == option));
    found.map(|(_, rule)| rule)
}

impl StoreUrl {
    /// Rewrites, drops or refuses the options that other clients of `store` define. Their values are never shown.
    pub fn translate_options(&mut self, store: &str) -> Result<()> {
        // For SQL drivers 0 is no limit, which would let a call hang. The default stands in for it.
        if SQL.split(' ').any(|known| known == store) {
            self.options.retain(|option, value| option != "connect_timeout" || value != "0");
        }
        for option in self.options.keys().cloned().collect::<Vec<_>>() {
            let Some(rule) = rule_for(store, &option) else { continue };
            let Some(value) = self.take(&option).filter(|value| !value.is_empty()) else { continue };
            let refusal = |reason: &str| Err(Error::config(format!("option {option:?} {reason}")));
            match rule {
                Ignored => {}
                Means(name) => {
                    let other = self.options.insert((*name).into(), value.clone());
                    if other.is_some_and(|other| !other.is_empty() && other != value) {
                        return Err(Error::config(format!(
                            "options {option:?} and {name:?} contradict each other"
                        )));
                    }
                }
                ConnectTimeout(unit) => match value.parse::<u32>() {
                    Ok(0) => {}
                    Ok(count) => {
                        _ = self.options.entry("connect_timeout".into()).or_insert(format!("{count}{unit}"))
                    }
                    Err(_) => return refusal("must be a whole number; connect_timeout takes units"),
                },
                Only(values, _) if values.split(' ').any(|known| plain(known) == plain(&value)) => {}
                Only(_, reason) => return refusal(&format!("cannot have this value: {reason}")),
                Refused(reason) => return refusal(&format!("is not supported: {reason}")),
            }
        }
        Ok(())
    }
}

#[test]
fn no_option_of_our_own_is_taken_for_another_programs() {
    let own = "lock_prefix ttl connect_timeout max_held allow_unsafe create layout table keys sslmode sslrootcert tls_ca";
    for store in ["postgres", "mysql", "redis"] {
        for option in own.split(' ') {
            for spelling in [option.into(), plain(option), option.replace('_', "-"), option.to_uppercase()] {
                assert!(rule_for(store, &spelling).is_none(), "{store}: {spelling}");
            }
        }
    }
}
