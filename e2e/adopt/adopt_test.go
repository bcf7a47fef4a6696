//go:build deployed

package adopt

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/migrate/adopt"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/moto"
)

func TestMain(m *testing.M) { harness.Main(m) }

// console makes things as a person would: by calls, with no state.
type console struct {
	*testing.T
	*moto.Server
}

// call sends a request of the query protocol, and returns the named element of the answer.
func (c console) call(service, query, element string) string {
	c.Helper()
	request, _ := http.NewRequestWithContext(c.Context(), http.MethodPost, c.URL, strings.NewReader("Action="+query))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=testing/20260101/us-east-1/"+service+"/aws4_request, SignedHeaders=host, Signature=0")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		c.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	found := regexp.MustCompile("<" + element + ">([^<]*)").FindSubmatch(body)
	if response.StatusCode != http.StatusOK || element != "" && found == nil {
		c.Fatalf("%s: %s", query, body)
	}
	if element == "" {
		return ""
	}
	return string(found[1])
}

func write(t *testing.T, name, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

const rules = `
values:
  environment: {production: [prod]}
rules:
  - name: "{service}-{environment}-*"
  - tags: {Service: "{service}", Environment: "{environment}"}
  - {type: aws_vpc, stack: network}
  - follow: true
backend: s3
backend_config: {bucket: states, key: "{stack}/terraform.tfstate", region: us-east-1, use_path_style: true}
`

// The network comes as terraformer writes it, and the rest from a real -generate-config-out.
func TestHandMadeResourcesPlanAsImportsOnly(t *testing.T) {
	aws := console{t, moto.Start(t)}
	ec2 := func(query, element string) string { return aws.call("ec2", query+"&Version=2016-11-15", element) }
	named := func(id, name string) string {
		ec2("CreateTags&ResourceId.1="+id+"&Tag.1.Key=Name&Tag.1.Value="+name, "")
		return id
	}
	vpc := ec2("CreateVpc&CidrBlock=10.0.0.0/16", "vpcId")
	subnet := named(ec2("CreateSubnet&CidrBlock=10.0.1.0/24&VpcId="+vpc, "subnetId"), "orders-prod-private")
	table := named(ec2("CreateRouteTable&VpcId="+vpc, "routeTableId"), "orders-prod-routes")
	association := ec2("AssociateRouteTable&RouteTableId="+table+"&SubnetId="+subnet, "associationId")
	group := ec2("CreateSecurityGroup&GroupName=orders-prod-web&GroupDescription=web&VpcId="+vpc, "groupId")
	ec2("AuthorizeSecurityGroupIngress&GroupId="+group+"&IpPermissions.1.IpProtocol=tcp&IpPermissions.1.FromPort=443&IpPermissions.1.ToPort=443&IpPermissions.1.IpRanges.1.CidrIp=10.0.0.0/8", "")
	public := named(ec2("CreateSubnet&CidrBlock=10.0.2.0/24&VpcId="+vpc, "subnetId"), "orders-prod-public")
	gateway := ec2("CreateInternetGateway", "internetGatewayId")
	outward := named(ec2("CreateRouteTable&VpcId="+vpc, "routeTableId"), "orders-prod-outward")
	ec2("CreateRoute&DestinationCidrBlock=0.0.0.0/0&RouteTableId="+outward+"&GatewayId="+gateway, "")
	aws.call("iam", `CreateRole&RoleName=worker&Tags.member.1.Key=service&Tags.member.1.Value=Orders&Tags.member.2.Key=Environment&Tags.member.2.Value=prod`+
		`&AssumeRolePolicyDocument={"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":"sts:AssumeRole","Principal":{"Service":"ec2.amazonaws.com"}}]}`, "")
	policy := aws.call("iam", `CreatePolicy&PolicyName=orders-prod-own&PolicyDocument=`+
		`{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":"s3:GetObject","Resource":"arn:aws:s3:::homes/${aws:username}"}]}`, "Arn")
	aws.call("iam", "AttachRolePolicy&RoleName=worker&PolicyArn="+policy, "")
	bucket, _ := http.NewRequest(http.MethodPut, aws.URL+"/states", nil)
	if response, err := http.DefaultClient.Do(bucket); err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("making the bucket of states: %v, %v", response, err)
	}

	s := harness.New(t, harness.Terraform)
	s.Shell = s.With(append(aws.Env(), "TF_CLI_CONFIG_FILE="+testkit.CLIConfig(t, moto.Mirror(t)))...)
	generated := filepath.Join(t.TempDir(), "generated", "aws")
	ids := strings.NewReplacer("VPC_ID", vpc, "SUBNET_ID", subnet, "TABLE_ID", table, "ASSOCIATION_ID", association, "GROUP_ID", group,
		"state.json", "terraform.tfstate", "testdata/terraformer", generated)
	fixtures, _ := filepath.Glob("testdata/terraformer/*/*")
	for _, name := range fixtures {
		text, _ := os.ReadFile(name)
		write(t, ids.Replace(name), ids.Replace(string(text)))
	}
	imports := "provider \"aws\" {\n  region = \"us-east-1\"\n}\n"
	for _, pair := range [][2]string{
		{"aws_security_group.web", group}, {"aws_subnet.public", public}, {"aws_route_table.outward", outward}, {"aws_internet_gateway.forgotten", gateway},
		{"aws_iam_role.worker", "worker"}, {"aws_iam_policy.own", policy}, {"aws_iam_role_policy_attachment.own", "worker/" + policy},
	} {
		imports += fmt.Sprintf("import {\n  to = %s\n  id = %q\n}\n", pair[0], pair[1])
	}
	rest := filepath.Join(generated, "rest")
	write(t, filepath.Join(rest, "imports.tf"), imports)
	var output []byte
	for _, args := range [][]string{{"init"}, {"plan", "-generate-config-out=generated.tf"}} {
		// The plan fails on what it has just generated, which is for adopt to mend.
		cmd := exec.CommandContext(t.Context(), testkit.Program(t, "terraform"), args...)
		cmd.Dir, cmd.Env = rest, s.Env
		output, _ = cmd.CombinedOutput()
	}
	if _, err := os.Stat(filepath.Join(rest, "generated.tf")); err != nil {
		t.Fatalf("nothing was generated:\n%s", output)
	}

	s.Write(harness.Files{"adopt.yaml": rules})
	report := harness.JSON[adopt.Report](t, s.Shell, harness.Done, "adopt", generated)
	if len(report.SetAside) != 1 || report.SetAside[0].Address != "aws_internet_gateway.forgotten" || len(report.Variables) > 0 {
		t.Errorf("set aside %+v, with the variables %+v", report.SetAside, report.Variables)
	}
	for from, resolution := range map[string]adopt.Resolution{"aws_subnet.tfer--" + subnet: adopt.Written, "aws_subnet.public": adopt.Literal} {
		if !slices.ContainsFunc(report.Crossings, func(c adopt.Crossing) bool {
			return c.From == from && c.ToStack == "network" && c.Resolution == resolution
		}) {
			t.Errorf("the reference from %s to the VPC is not among %+v", from, report.Crossings)
		}
	}
	s.Commit(nil)
	r := s.Run(t, harness.Done, "run", "--plan-only")
	r.Has(t, "network", run.Planned, plan.Counts{Import: 1})
	r.Has(t, "services/orders/production", run.Planned, plan.Counts{Import: 10})
	if t.Failed() {
		t.Log(s.Text(t, harness.Done, "show", r.ID).Output())
	}
}
