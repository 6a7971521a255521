<?php
// One PDO connection that locks with the statements of mpyw/laravel-database-advisory-lock 4.4.
// It reads lines of JSON, [COMMAND, ARGUMENTS...], and answers each with {"ok": ...} or {"error": ...}.

declare(strict_types=1);

final class Connection
{
    private const MYSQL_NAME = 'CASE WHEN CHAR_LENGTH(?) > 64 THEN CONCAT(SUBSTR(?, 1, 24), SHA1(?)) ELSE ? END';

    private PDO $pdo;
    private bool $isPostgres;

    public function __construct(string $url)
    {
        $parts = parse_url($url);
        $this->isPostgres = str_starts_with($parts['scheme'], 'p');
        $place = "host={$parts['host']};port={$parts['port']};dbname=" . substr($parts['path'], 1);
        $this->pdo = new PDO(
            $this->isPostgres ? "pgsql:$place" : "mysql:$place;charset=utf8mb4",
            rawurldecode($parts['user']),
            rawurldecode($parts['pass'] ?? ''),
            [PDO::ATTR_EMULATE_PREPARES => false],
        );
    }

    public function sql(string $statement): array
    {
        return $this->rows($statement, [], emulated: true);
    }

    public function lock(string $key, int $timeout = 0): bool
    {
        if (!$this->isPostgres) {
            return $this->ask('SELECT GET_LOCK(' . self::MYSQL_NAME . ", $timeout)", $key);
        }
        return match ($timeout <=> 0) {
            0 => $this->ask('SELECT pg_try_advisory_lock(hashtext(?))', $key),
            -1 => $this->ask("SELECT pg_advisory_lock(hashtext(?))::text = ''", $key),
            1 => $this->lockWithin($key, $timeout),
        };
    }

    public function lock_for_transaction(string $key): bool
    {
        return $this->ask('SELECT pg_try_advisory_xact_lock(hashtext(?))', $key);
    }

    public function unlock(string $key): bool
    {
        $call = $this->isPostgres ? 'pg_advisory_unlock(hashtext(?))' : 'RELEASE_LOCK(' . self::MYSQL_NAME . ')';
        return $this->ask("SELECT $call", $key);
    }

    /** Adds one to the number in a file, slowly and under the lock, until another file appears. */
    public function count_until(string $key, string $counter, string $stop): int
    {
        for ($added = 0; !file_exists($stop); $added++) {
            $this->lock($key, 60) || throw new RuntimeException('the lock never came');
            $number = (int) file_get_contents($counter);
            usleep(5000);
            file_put_contents($counter, $number + 1);
            $this->unlock($key) || throw new RuntimeException('the lock was lost');
        }
        return $added;
    }

    /** Postgres has no timed wait, so the library makes one from a temporary function. */
    private function lockWithin(string $key, int $seconds): bool
    {
        $this->pdo->exec(
            "CREATE OR REPLACE FUNCTION pg_temp.lock_within(name text) RETURNS boolean LANGUAGE plpgsql
             SET lock_timeout = '{$seconds}s' AS
             'BEGIN PERFORM pg_advisory_lock(hashtext(name)); RETURN true;
              EXCEPTION WHEN lock_not_available OR deadlock_detected THEN RETURN false; END'"
        );
        return $this->ask('SELECT pg_temp.lock_within(?)', $key);
    }

    private function ask(string $statement, string $key): bool
    {
        return (bool) $this->rows($statement, array_fill(0, substr_count($statement, '?'), $key))[0][0];
    }

    private function rows(string $statement, array $values, bool $emulated = false): array
    {
        $this->pdo->setAttribute(PDO::ATTR_EMULATE_PREPARES, $emulated);
        $prepared = $this->pdo->prepare($statement);
        $prepared->execute($values);
        return $prepared->columnCount() ? $prepared->fetchAll(PDO::FETCH_NUM) : [];
    }
}

$connection = new Connection(getenv('CROSSLOCK_URL'));
while ($line = fgets(STDIN)) {
    $arguments = json_decode($line);
    try {
        $reply = ['ok' => $connection->{array_shift($arguments)}(...$arguments)];
    } catch (Throwable $error) {
        $reply = ['error' => $error::class, 'message' => $error->getMessage()];
    }
    echo json_encode($reply), "\n";
}
