package archive

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantInvalid(t *testing.T, err error, text string) {
	t.Helper()
	if _, ok := errors.AsType[Invalid](err); !ok || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an Invalid with %q", err, text)
	}
}

func tarOf(t *testing.T, headers ...tar.Header) []byte {
	var out bytes.Buffer
	zipped, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	w := tar.NewWriter(zipped)
	for _, h := range headers {
		must(t, w.WriteHeader(&h))
		_, err := w.Write(make([]byte, h.Size))
		must(t, err)
	}
	must(t, errors.Join(w.Close(), zipped.Close()))
	return out.Bytes()
}

func TestAnArchiveLosesItsStateAndItsWrapping(t *testing.T) {
	for names, want := range map[string]string{
		"./main.tf ./terraform.tfstate ./a/terraform.tfstate.backup ./x.tfplan ./.terraform/modules/m/main.tf": "main.tf",
		"._vpc vpc/main.tf vpc/modules/a/main.tf":                                                              "main.tf modules/a/main.tf",
		"modules/a/main.tf modules/b/main.tf":                                                                  "modules/a/main.tf modules/b/main.tf",
		"a/main.tf b/main.tf":                                                                                  "a/main.tf b/main.tf",
	} {
		var headers []tar.Header
		for name := range strings.FieldsSeq(names) {
			headers = append(headers, tar.Header{Name: name, Size: 1})
		}
		files, err := ReadModule(bytes.NewReader(tarOf(t, headers...)))
		must(t, err)
		if got := strings.Join(files.Unwrapped().Names(), " "); got != want {
			t.Errorf("%s gave %s, want %s", names, got, want)
		}
	}
}

func TestReadRefusesWhatCouldDoHarm(t *testing.T) {
	var many []tar.Header
	for i := range MaxModuleFiles + 1 {
		many = append(many, tar.Header{Name: fmt.Sprint(i)})
	}
	whole := tarOf(t, tar.Header{Name: "main.tf", Size: 10})
	for _, c := range []struct {
		archive []byte
		want    string
	}{
		{tarOf(t, tar.Header{Name: "../x.tf"}), "not a path within"},
		{tarOf(t, tar.Header{Name: "a/../../x.tf"}), "not a path within"},
		{tarOf(t, tar.Header{Name: "/x.tf"}), "not a path within"},
		{tarOf(t, tar.Header{Name: `..\x.tf`}), "not a path within"},
		{tarOf(t, tar.Header{Name: "C:x.tf"}), "not a path within"},
		{tarOf(t, tar.Header{Name: "a\x1b[2J"}), "printable"},
		{tarOf(t, tar.Header{Name: ".GIT/config"}), "Git's own"},
		{tarOf(t, tar.Header{Name: "a", Typeflag: tar.TypeSymlink, Linkname: ".."}), "only files"},
		{tarOf(t, tar.Header{Name: "a", Typeflag: tar.TypeLink, Linkname: "../b"}), "only files"},
		{tarOf(t, tar.Header{Name: "a"}, tar.Header{Name: "./a"}), "twice"},
		{tarOf(t, tar.Header{Name: "a"}, tar.Header{Name: "a/b"}), "which is not a directory"},
		{tarOf(t, tar.Header{Name: "a", Size: MaxModuleUnpacked + 1}), "50 MiB"},
		{tarOf(t, many...), "5000 files"},
		{make([]byte, MaxModulePacked+1), "20 MiB"},
		{whole[:len(whole)-4], "damaged or cut short"},
		{[]byte("PK\x03\x04 a zip file"), "not a gzipped tar"},
		{nil, "not a gzipped tar"},
	} {
		_, err := ReadModule(bytes.NewReader(c.archive))
		wantInvalid(t, err, c.want)
	}
}

func TestPackingKeepsTheDigest(t *testing.T) {
	files, err := ReadModule(bytes.NewReader(tarOf(t, tar.Header{Name: "./", Typeflag: tar.TypeDir}, tar.Header{Name: "./é a/run.sh", Mode: 0o4777, Size: 3})))
	must(t, err)
	packed, err := files.Pack()
	must(t, err)
	again, err := ReadModule(bytes.NewReader(packed))
	if must(t, err); again.Digest() != files.Digest() || !again["é a/run.sh"].Executable {
		t.Errorf("%v became %v", files, again)
	}
}
