package awsutil

import (
	"encoding/base64"
	"strings"
	"testing"
	"time"
)

// The region becomes part of the host that is called.
func FuzzATokenAsksOnlyWhoSigned(f *testing.F) {
	const sound = "Action=GetCallerIdentity&X-Amz-Credential=AKID/20260101/eu-west-1/sts/aws4_request&X-Amz-Date=20260101T000000Z" +
		"&X-Amz-Expires=60&X-Amz-Signature=a&X-Amz-SignedHeaders=host%3B" + audienceHeader
	read := func(text string) (string, string, error) {
		query, region, err := parse(TokenPrefix+base64.RawURLEncoding.EncodeToString([]byte(text)), time.Date(2026, 1, 1, 0, 0, 1, 0, time.UTC))
		return strings.Join(query["Action"], " "), region, err
	}
	if _, _, err := read(sound); err != nil {
		f.Fatal(err)
	}
	f.Add(sound)
	f.Add(sound + "&Action=AssumeRole")
	f.Fuzz(func(t *testing.T, text string) {
		if action, region, err := read(text); err == nil && (action != "GetCallerIdentity" || strings.Trim(region, "abcdefghijklmnopqrstuvwxyz0123456789-") != "") {
			t.Errorf("it would call %q in %q", action, region)
		}
	})
}
