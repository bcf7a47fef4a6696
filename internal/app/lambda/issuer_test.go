package lambda

import (
	"encoding/base64"
	"net/http"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/broker"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/issuer"
)

func TestTheFunctionsSignWithKMSAsTheirOwnAddress(t *testing.T) {
	const want = `"https://web.example.com"`
	t.Setenv("STEPFORM_ISSUER_KEYS", "arn:aws:kms:us-east-1:111111111111:key/one")
	d := start(t, func(w http.ResponseWriter, r *http.Request) {
		if target := r.Header.Get("X-Amz-Target"); target != "TrentService.Sign" {
			t.Errorf("AWS got %s", target)
		}
		_, _ = w.Write([]byte(`{"Signature": "c2lnbmVk"}`))
	})
	d.access.Config.URL, d.access.Config.Rules[0].Tokens = "", map[string]deployment.Token{"vault": {Audience: "vault"}}
	answer, err := Web(d)(t.Context(), event[HTTPRequest](t,
		`{"rawPath": "`+issuer.DiscoveryPath+`", "requestContext": {"domainName": "web.example.com", "http": {"method": "GET"}}}`))
	document, _ := base64.StdEncoding.DecodeString(answer.Body)
	if err != nil || !strings.Contains(answer.Body+string(document), `"issuer":`+want) {
		t.Errorf("got %+v, %v", answer, err)
	}
	var b broker.Broker
	d.service.Equip(&b)
	token, err := b.Issuer.Token(t.Context(), "subject", "vault", issuer.Job{})
	if err != nil {
		t.Fatal(err)
	}
	parts := strings.Split(token.JWT, ".")
	if claims, _ := base64.RawURLEncoding.DecodeString(parts[1]); !strings.Contains(string(claims), `"iss":`+want) || parts[2] != "c2lnbmVk" {
		t.Errorf("the token has %s, signed %s", claims, parts[2])
	}
}
