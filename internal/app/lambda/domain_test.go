package lambda

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/awsutil"
)

func TestWebAnswersTheEventsOfACustomDomain(t *testing.T) {
	web := Web(start(t, withEmptyTable(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Stepform-Audience") != "stepform.example.com" {
			http.Error(w, `<R><Error><Code>SignatureDoesNotMatch</Code></Error></R>`, http.StatusForbidden)
			return
		}
		fmt.Fprintf(w, `<R><GetCallerIdentityResult><Arn>%sAdmin/a</Arn></GetCallerIdentityResult></R>`, session)
	})))
	token, err := awsutil.TokenSource("stepform.example.com")(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ method, path, header, want string }{
		{"GET", "/.well-known/terraform.json", `"accept": "application/json"`, `"modules.v1":"/registry/v1/modules/"`},
		{"GET", "/api/v1/whoami", `"authorization": "Bearer ` + token + `"`, `"admin":true`},
		{"POST", "/auth/logout", `"origin": "https://stepform.example.com"`, "__Host-stepform_session="},
		{"POST", "/auth/logout", `"origin": "https://other.example.com"`, "another site"},
	} {
		response, _ := web(t.Context(), event[HTTPRequest](t, fmt.Sprintf(`{"version": "2.0", "routeKey": "$default", "rawPath": %q, "headers": {%s},
			"requestContext": {"apiId": "a1b2c3", "stage": "$default", "domainName": "stepform.example.com", "http": {"method": %q}}}`, c.path, c.header, c.method)))
		if body, _ := base64.StdEncoding.DecodeString(response.Body); !strings.Contains(fmt.Sprint(response.Cookies, string(body)), c.want) {
			t.Errorf("%s: got %d %v %s", c.path, response.StatusCode, response.Cookies, body)
		}
	}
}
