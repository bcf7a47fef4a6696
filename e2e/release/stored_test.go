package release

import (
	"bytes"
	"crypto/sha256"
	"database/sql"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/store/sqlite"
)

const (
	ana, bo = "ana@example.com", "bo@example.com"
	// storedData and storedRepository stand for the generator's own paths.
	storedData, storedRepository = "/var/lib/stepform", "/srv/git/infra"

	deployment = `version: 1
retention_days: 36500
repositories: [{name: infra, provider: git, url: "$REPO", branch: main, poll: 0s, previews: true}]
people: [{email: ana@example.com, teams: [sre]}, {email: bo@example.com, teams: [sre]}]
admins: [ana@example.com]
rules: [{match: "**", approval: {team: sre, count: 2}}]
`
)

// facts is what a fixture's maker knew, and a later release must find.
type facts struct {
	// Engine is the version of OpenTofu that made the plans.
	Engine string `json:"engine"`
	// Token is Bo's, and opens nothing but a copy of the fixture.
	Token     string `json:"token"`
	Finished  string `json:"finished_run"`
	Waiting   string `json:"waiting_run"`
	Unstarted string `json:"unstarted_run"`
	// States has the SHA-256 of each version of the network's state, oldest first.
	States []string `json:"states"`
	// Audit has the ids of the audit trail, oldest first.
	Audit []string `json:"audit"`
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func eachFile(t *testing.T, dir string, visit func(path string)) {
	t.Helper()
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			visit(path)
		}
		return err
	}))
}

func inDatabase(t *testing.T, path string, use func(*sql.DB)) {
	t.Helper()
	db, err := sqlite.OpenDB(path)
	check(t, err)
	use(db.DB)
	check(t, db.Close())
}

func execute(t *testing.T, path, statement string, args ...any) {
	t.Helper()
	inDatabase(t, path, func(db *sql.DB) {
		_, err := db.Exec(statement, args...)
		check(t, err)
	})
}

func editRecords(t *testing.T, data string, edit func(string) string) {
	t.Helper()
	inDatabase(t, filepath.Join(data, "records.db"), func(db *sql.DB) {
		rows, err := db.Query("SELECT rowid, value FROM records WHERE value IS NOT NULL")
		check(t, err)
		defer rows.Close()
		edited := map[int64]string{}
		for rows.Next() {
			var id int64
			var value string
			check(t, rows.Scan(&id, &value))
			if after := edit(value); after != value {
				edited[id] = after
			}
		}
		check(t, rows.Err())
		for id, value := range edited {
			_, err := db.Exec("UPDATE records SET value = ? WHERE rowid = ?", []byte(value), id)
			check(t, err)
		}
	})
}

func editFile(t *testing.T, path string, with *strings.Replacer) {
	t.Helper()
	check(t, os.WriteFile(path, []byte(with.Replace(string(read(t, path)))), 0o600))
}

// editArchive edits one file in an archive, and returns the archive's old and new digests.
func editArchive(t *testing.T, path, name string, with *strings.Replacer) []string {
	t.Helper()
	before, dir := read(t, path), t.TempDir()
	check(t, archive.Tree.Unpack(bytes.NewReader(before), dir))
	editFile(t, filepath.Join(dir, name), with)
	var packed bytes.Buffer
	check(t, archive.Tree.Pack(&packed, dir, nil))
	check(t, os.WriteFile(path, packed.Bytes(), 0o600))
	return []string{sum(before), sum(packed.Bytes())}
}

// replace swaps pairs of texts in the records and in each bundle's manifest. A
// bundle then has another digest, which is swapped too. It returns all the swaps.
func replace(t *testing.T, data string, pairs ...string) *strings.Replacer {
	t.Helper()
	inManifest := strings.NewReplacer(pairs...)
	eachFile(t, filepath.Join(data, "objects"), func(path string) {
		if !strings.HasPrefix(filepath.Base(path), "bundle") {
			return
		}
		pairs = append(pairs, editArchive(t, path, "manifest.json", inManifest)...)
	})
	all := strings.NewReplacer(pairs...)
	editRecords(t, data, all.Replace)
	return all
}
