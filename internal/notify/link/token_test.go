package link

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"strings"
	"testing"
	"time"
)

func TestAnyChangeToALinkIsSeen(t *testing.T) {
	key := []byte("one deployment's key")
	c := claim{run: "20260102-030405-0001abc", request: strings.Repeat("a", 32), channel: "email", expires: time.Unix(1800000000, 0), person: "ann@example.com"}
	token := c.seal(key)
	if got, err := unseal(key, token); got != c || err != nil {
		t.Fatalf("got %+v, %v", got, err)
	}
	if _, err := unseal([]byte("another's"), token); !errors.Is(err, errForeign) {
		t.Errorf("under another key: %v", err)
	}
	raw, _ := base64.RawURLEncoding.DecodeString(token)
	renamed := []byte(strings.Replace(string(raw[:len(raw)-crc32.Size]), "ann@", "bob@", 1))
	changes := []string{token + ".", token + "A", base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(renamed, crc32.ChecksumIEEE(renamed)))}
	for i := range token {
		changes = append(changes, token[:i], token[:i]+string(token[i]^1)+token[i+1:])
	}
	for _, changed := range changes {
		if _, err := unseal(key, changed); !errors.Is(err, errAltered) {
			t.Errorf("%s: %v", changed, err)
		}
	}
}
