package sqlite

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/testkit/storetest"
)

func TestContract(t *testing.T) {
	records, err := Open(filepath.Join(t.TempDir(), "records.db"), func() {})
	if err != nil {
		t.Fatal(err)
	}
	defer records.Close()
	storetest.Records(t, records)
}

func TestNewerFormatIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "records.db")
	records, err := Open(path, func() {})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := records.db.Exec(`PRAGMA user_version = 99`); err != nil {
		t.Fatal(err)
	}
	records.Close()
	if _, err := Open(path, func() {}); err == nil || !strings.Contains(err.Error(), "newer Stepform") {
		t.Fatalf("got %v", err)
	}
}
