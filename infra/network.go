package infra

import (
	"fmt"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsec2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsecs"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"

	"github.com/stepform/stepform/internal/config/deployment"
)

// network is where jobs run: the operator's VPC, or one made for Fargate.
type network struct {
	vpc      awsec2.IVpc
	subnets  *awsec2.SubnetSelection
	groups   *[]awsec2.ISecurityGroup
	publicIP bool
	cluster  awsecs.Cluster
}

func (b *builder) addNetwork() *network {
	settings := b.config.Cloud.VPC
	if settings == nil && !b.uses(deployment.Fargate) {
		return nil
	}
	scope := constructs.NewConstruct(b.Construct, jsii.String("Network"))
	if settings == nil {
		settings = publicVPC(scope)
	}
	// Ids are all that the runners need, and a lookup would need credentials.
	vpc := awsec2.Vpc_FromVpcAttributes(scope, jsii.String("Imported"), &awsec2.VpcAttributes{
		VpcId: &settings.ID, AvailabilityZones: jsii.Strings("unused"),
	})
	var subnets []awsec2.ISubnet
	for i, id := range settings.Subnets {
		subnets = append(subnets, awsec2.Subnet_FromSubnetAttributes(scope, jsii.Sprintf("ImportedSubnet%d", i), &awsec2.SubnetAttributes{
			SubnetId: &id, AvailabilityZone: jsii.String("unused"), RouteTableId: jsii.String("unused"),
		}))
	}
	var groups []awsec2.ISecurityGroup
	for _, id := range settings.SecurityGroups {
		groups = append(groups, awsec2.SecurityGroup_FromSecurityGroupId(scope, &id, &id, &awsec2.SecurityGroupImportOptions{Mutable: jsii.Bool(false)}))
	}
	if groups == nil {
		groups = append(groups, awsec2.NewSecurityGroup(scope, jsii.String("Jobs"), &awsec2.SecurityGroupProps{
			Vpc: vpc, Description: jsii.String("Stepform jobs: nothing comes in"),
		}))
	}
	n := &network{vpc: vpc, subnets: &awsec2.SubnetSelection{Subnets: &subnets}, groups: &groups, publicIP: settings.PublicIP}
	if b.uses(deployment.Fargate) {
		n.cluster = awsecs.NewCluster(scope, jsii.String("Cluster"), &awsecs.ClusterProps{ClusterName: jsii.String(b.name("jobs")), Vpc: vpc})
		suppress(n.cluster, waiver{"ECS4", "Container Insights is charged by the metric, and a job's record and log say how it ran."})
	}
	return n
}

// publicVPC makes two public subnets, which cost nothing while no task runs.
// CDK's Vpc would look its zones up when the account is pinned.
func publicVPC(scope constructs.Construct) *deployment.VPC {
	vpc := awsec2.NewCfnVPC(scope, jsii.String("VPC"), &awsec2.CfnVPCProps{CidrBlock: jsii.String("10.0.0.0/16")})
	suppress(vpc, waiver{"VPC7", "The VPC holds only short-lived jobs and lets nothing in. An operator who needs flow logs brings a VPC."})
	gateway := awsec2.NewCfnInternetGateway(scope, jsii.String("Gateway"), nil)
	attachment := awsec2.NewCfnVPCGatewayAttachment(scope, jsii.String("Attachment"), &awsec2.CfnVPCGatewayAttachmentProps{
		VpcId: vpc.Ref(), InternetGatewayId: gateway.Ref(),
	})
	routes := awsec2.NewCfnRouteTable(scope, jsii.String("Routes"), &awsec2.CfnRouteTableProps{VpcId: vpc.Ref()})
	awsec2.NewCfnRoute(scope, jsii.String("Internet"), &awsec2.CfnRouteProps{
		RouteTableId: routes.Ref(), DestinationCidrBlock: jsii.String("0.0.0.0/0"), GatewayId: gateway.Ref(),
	}).Node().AddDependency(attachment)

	made := &deployment.VPC{ID: *vpc.Ref(), PublicIP: true}
	for zone := range 2 {
		id := fmt.Sprint("Subnet", zone)
		subnet := awsec2.NewCfnSubnet(scope, &id, &awsec2.CfnSubnetProps{
			VpcId:            vpc.Ref(),
			CidrBlock:        jsii.Sprintf("10.0.%d.0/20", 16*zone),
			AvailabilityZone: awscdk.Fn_Select(jsii.Number(zone), awscdk.Fn_GetAzs(nil)),
		})
		awsec2.NewCfnSubnetRouteTableAssociation(scope, jsii.String(id+"Routes"), &awsec2.CfnSubnetRouteTableAssociationProps{
			SubnetId: subnet.Ref(), RouteTableId: routes.Ref(),
		})
		made.Subnets = append(made.Subnets, *subnet.Ref())
	}
	return made
}
