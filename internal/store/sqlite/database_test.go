package sqlite_test

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/store/sqlite"
)

func TestMain(m *testing.M) {
	if path := os.Getenv("SQLITEDB_CHILD"); path != "" {
		_, _ = io.ReadAll(os.Stdin)
		check(count(path))
		return
	}
	if dir := os.Getenv("WAKEUP_CHILD"); dir != "" {
		sqlite.Wake(dir)
		return
	}
	os.Exit(m.Run())
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// count reads and then writes, which loses updates or fails unless the
// transaction holds the write lock from its start.
func count(path string) error {
	db, err := sqlite.OpenDB(path)
	check(err)
	defer db.Close()
	tx, err := db.Begin()
	check(err)
	_, err = tx.Exec("CREATE TABLE IF NOT EXISTS t (n INTEGER PRIMARY KEY)")
	check(err)
	var n int
	check(tx.QueryRow("SELECT count(*) FROM t").Scan(&n))
	_, err = tx.Exec("INSERT INTO t VALUES (?)", n)
	check(err)
	return tx.Commit()
}

func TestManyProcessesOpenANewFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "a.db")
	gate, release, err := os.Pipe()
	check(err)
	defer gate.Close()
	children := make([]*exec.Cmd, 12)
	for i := range children {
		child := exec.Command(os.Args[0])
		child.Env = append(os.Environ(), "SQLITEDB_CHILD="+path)
		child.Stdin, child.Stderr = gate, os.Stderr
		check(child.Start())
		children[i] = child
	}
	release.Close()
	for _, child := range children {
		if err := child.Wait(); err != nil {
			t.Error(err)
		}
	}
	db, err := sqlite.OpenDB(path)
	check(err)
	defer db.Close()
	var n int
	check(db.QueryRow("SELECT count(*) FROM t").Scan(&n))
	if n != len(children) {
		t.Errorf("%d rows, want %d", n, len(children))
	}
}

func TestSettingsAndAwkwardPaths(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, path := range []string{"a b/c d.db", "what?mode=ro", "no#1", "été/données.db", "100%25.db", "file:x", ":memory:"} {
		db, err := sqlite.OpenDB(path)
		check(err)
		_, err = db.Exec("CREATE TABLE t (n)")
		check(err)
		for pragma, want := range map[string]string{"journal_mode": "wal", "synchronous": "2", "busy_timeout": "60000"} {
			var got string
			check(db.QueryRow("PRAGMA " + pragma).Scan(&got))
			if got != want {
				t.Errorf("%s: %s is %s, want %s", path, pragma, got, want)
			}
		}
		for _, file := range []string{path, path + "-wal"} {
			if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 || info.Size() == 0 {
				t.Errorf("%s: %v, %v", file, info, err)
			}
		}
		check(db.Close())
	}
}

func TestAnotherKindOfFileIsLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notes")
	text := strings.Repeat("my notes\n", 100)
	check(os.WriteFile(path, []byte(text), 0o600))
	if _, err := sqlite.OpenDB(path); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v, want an error that names the file", err)
	}
	if got, _ := os.ReadFile(path); string(got) != text {
		t.Error("the file changed")
	}
}
