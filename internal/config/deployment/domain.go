package deployment

import (
	"net/url"
	"strings"
)

// Domain serves the deployment on AWS at the host of its url.
type Domain struct {
	// Certificate is in ACM, in the deployment's region.
	Certificate string `yaml:"certificate" json:"certificate" jsonschema:"required"`
	// HostedZone is the id of the Route 53 zone that gets the record. Without it, the operator adds one.
	HostedZone string `yaml:"hosted_zone" json:"hosted_zone,omitempty"`
}

var (
	certificateShape = shape{`arn:aws[a-z-]*:acm:[a-z0-9-]+:\d{12}:certificate/[\w-]+`, "the ARN of a certificate in ACM"}
	zoneShape        = shape{`Z[A-Z0-9]{1,31}`, "a hosted zone's id such as Z0123456789ABCDEFGHIJ"}
	domainURLShape   = shape{`https://([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)+[a-z][a-z0-9-]*`, "an address that aws.domain can serve: https and a name, with no port or path"}
)

func (c checker) checkDomain(s section) {
	if u, err := url.Parse(c.URL); err == nil && u.Path != "" && len(c.Registry) > 0 {
		s.in("url").refuse("the engines look for a registry at the root of its host, so url can have no path")
	}
	d := c.Cloud.Domain
	if d == nil {
		return
	}
	at := s.in("aws", "domain")
	if c.URL = strings.ToLower(c.URL); c.URL == "" {
		at.refuse("give the domain as the deployment's url, such as url: https://stepform.example.com")
	} else {
		s.in("url").require(c.URL, domainURLShape)
	}
	d.Certificate, d.HostedZone = strings.TrimSpace(d.Certificate), strings.TrimPrefix(strings.TrimSpace(d.HostedZone), "/hostedzone/")
	at.in("certificate").require(d.Certificate, certificateShape)
	at.in("hosted_zone").optional(d.HostedZone, zoneShape)
	if region := c.Cloud.Region; region != "" && certificateShape.matches(d.Certificate) && strings.Split(d.Certificate, ":")[3] != region {
		at.in("certificate").refuse("the certificate must be in the deployment's own region, %s", region)
	}
}
