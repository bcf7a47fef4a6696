package main

import (
	"bytes"
	"os"
	"testing"
)

func TestSchemaIsCurrent(t *testing.T) {
	t.Chdir("..")
	want, err := generate()
	if err != nil {
		t.Fatal(err)
	}
	got, err := os.ReadFile("../../../schema/stepform.schema.json")
	if err != nil || !bytes.Equal(got, want) {
		t.Fatalf("the schema is stale (%v): run go generate ./internal/config/repoconfig", err)
	}
}
