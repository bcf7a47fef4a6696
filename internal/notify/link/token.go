// Package link keeps approval requests, makes personal links to them, and serves their pages.
//
// Whoever holds a link may read its plans and decide as its owner, unless an
// identity provider is configured: then the owner must be signed in as well.
package link

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
)

// Route is the start of every link's path. What follows it is a secret.
const Route = "/approve/"

const keyPurpose = "approval-links"

// A token is the deployment's mark, the claim, a signature and a checksum. The
// checksum tells a damaged link from a sound one of another deployment.
const (
	markSize      = 4
	signatureSize = 20
)

var (
	errAltered = errors.New("the link was altered")
	errForeign = errors.New("the link is another deployment's")
)

// claim is what a link says.
type claim struct {
	run, request string
	// channel is how the link was handed out.
	channel string
	expires time.Time
	person  string
}

// Make returns the link through which a person decides on the current plans of
// some stacks of one run. It lasts as long as the last of them waits.
func Make(ctx context.Context, db *records.DB, base, person, channel string, stacks []run.Stack) (string, error) {
	last := lo.LatestBy(stacks, func(s run.Stack) time.Time { return s.Gate.Expires })
	c := claim{run: last.Run, channel: channel, person: person, expires: last.Gate.Expires}
	key, err := db.SigningKey(ctx, keyPurpose)
	if err != nil {
		return "", fmt.Errorf("reading the key for links: %w", err)
	}
	if c.request, err = SaveRequest(ctx, db.Records, c.run, stacks); err != nil {
		return "", err
	}
	return base + Route + c.seal(key), nil
}

func sign(key, text []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write(text)
	return mac.Sum(nil)[:signatureSize]
}

func mark(key []byte) []byte { return sign(key, nil)[:markSize] }

func (c claim) seal(key []byte) string {
	token := append(mark(key), strings.Join([]string{c.run, c.request, c.channel, strconv.FormatInt(c.expires.Unix(), 10), c.person}, " ")...)
	token = append(token, sign(key, token)...)
	return base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(token, crc32.ChecksumIEEE(token)))
}

func unseal(key []byte, text string) (claim, error) {
	token, err := base64.RawURLEncoding.Strict().DecodeString(text)
	if err != nil || len(token) < markSize+signatureSize+crc32.Size {
		return claim{}, errAltered
	}
	token, checksum := token[:len(token)-crc32.Size], token[len(token)-crc32.Size:]
	signed, signature := token[:len(token)-signatureSize], token[len(token)-signatureSize:]
	switch {
	case binary.BigEndian.Uint32(checksum) != crc32.ChecksumIEEE(token):
		return claim{}, errAltered
	case !bytes.HasPrefix(signed, mark(key)):
		return claim{}, errForeign
	case !hmac.Equal(signature, sign(key, signed)):
		return claim{}, errAltered
	}
	fields := strings.SplitN(string(signed[markSize:]), " ", 5)
	if len(fields) != 5 {
		return claim{}, errAltered
	}
	expires, err := strconv.ParseInt(fields[3], 10, 64)
	if err != nil {
		return claim{}, errAltered
	}
	return claim{run: fields[0], request: fields[1], channel: fields[2], expires: time.Unix(expires, 0), person: fields[4]}, nil
}
