package cli

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"math/big"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestARenewedCertificateIsTakenUpWhole(t *testing.T) {
	dir := t.TempDir()
	pair := &keyPair{certFile: filepath.Join(dir, "cert"), keyFile: filepath.Join(dir, "key")}
	if _, err := pair.config(); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("with no files: %v", err)
	}
	for serial := int64(1); serial <= 2; serial++ {
		public, private, _ := ed25519.GenerateKey(nil)
		template := &x509.Certificate{SerialNumber: big.NewInt(serial)}
		cert, _ := x509.CreateCertificate(nil, template, template, public, private)
		key, _ := x509.MarshalPKCS8PrivateKey(private)
		for i, block := range []*pem.Block{{Type: "CERTIFICATE", Bytes: cert}, {Type: "PRIVATE KEY", Bytes: key}} {
			file, at := []string{pair.certFile, pair.keyFile}[i], time.Unix(serial, 0)
			if err := errors.Join(os.WriteFile(file, pem.EncodeToMemory(block), 0o600), os.Chtimes(file, at, at)); err != nil {
				t.Fatal(err)
			}
			var got int64
			if served, err := pair.get(nil); err == nil {
				got = served.Leaf.SerialNumber.Int64()
			}
			if want := serial - 1 + int64(i); got != want {
				t.Errorf("after writing the %s of %d, %d is served", block.Type, serial, got)
			}
		}
	}
}
