// Package awsenv points AWS clients at a server on loopback, and away from the
// developer's own credentials and from instance metadata.
package awsenv

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
)

// The made-up identity that clients sign with.
const (
	Region    = "us-east-1"
	AccessKey = "testing"
	SecretKey = "testing"
)

// Variables is the environment of a client of endpoint.
func Variables(endpoint string) []string {
	return []string{
		"AWS_ENDPOINT_URL=" + endpoint, "AWS_REGION=" + Region, "AWS_DEFAULT_REGION=" + Region,
		"AWS_ACCESS_KEY_ID=" + AccessKey, "AWS_SECRET_ACCESS_KEY=" + SecretKey,
		"AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"AWS_EC2_METADATA_DISABLED=true",
	}
}

// Use makes this process a client of endpoint until the test ends.
func Use(t testing.TB, endpoint string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "") // Restores it afterwards.
			os.Unsetenv(name)
		}
	}
	for _, variable := range Variables(endpoint) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

// Serve makes handler stand for every AWS service until the test ends.
func Serve(t testing.TB, handler http.HandlerFunc) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	Use(t, server.URL)
}
