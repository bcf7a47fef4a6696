"""moto_server 5.1.22 with the fixes that its Step Functions engine, its transactions, its event rules and its signing keys need."""

import base64
import copy
import json
import threading
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import boto3
from botocore import xform_name
from botocore.exceptions import ClientError
from botocore.model import OperationModel
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, utils
from moto.core.utils import get_service_model
from moto.dynamodb import models as dynamodb
from moto.dynamodb.responses import DynamoHandler
from moto.events.models import Rule
from moto.events.utils import EventTemplateParser
from moto.kms import models as kms
from moto.kms.responses import KmsResponse
from moto.server import main
from moto.stepfunctions import models
from moto.stepfunctions.parser.asl.component.common.error_name.custom_error_name import CustomErrorName
from moto.stepfunctions.parser.asl.component.state.exec.state_map.iteration.distributed_iteration_component import (
    DistributedIterationComponent,
)
from moto.stepfunctions.parser.asl.component.state.exec.state_task.service import (
    state_task_service_sfn as sfn,
    state_task_service_unsupported as generic,
)
from moto.stepfunctions.parser.asl.component.state.exec.state_task.service.resource import ResourceRuntimePart
from moto.stepfunctions.parser.asl.component.state.exec.state_task.service.state_task_service import (
    StateTaskService,
)
from moto.stepfunctions.parser.asl.eval.environment import Environment
from moto.stepfunctions.parser.asl.utils import boto_client
from moto.stepfunctions.parser.backend.execution import Execution
from moto.stepfunctions.parser.models import stepfunctions_parser_backends

Document = dict[str, Any]

# StartExecution deep-copies the backend, locks included, so the second execution fails.
models.StateMachine.__deepcopy__ = lambda self, memo: copy.copy(self)

# CloudFormation uses the backend that does not execute, and ignores DefinitionSubstitutions.
models.stepfunctions_backends = stepfunctions_parser_backends
create = models.StateMachine.create_from_cloudformation_json.__func__
update = models.StateMachine.update_from_cloudformation_json.__func__


def substituted(resource: Document) -> Document:
    properties = resource["Properties"]
    for key, value in properties.get("DefinitionSubstitutions", {}).items():
        properties["DefinitionString"] = properties["DefinitionString"].replace("${%s}" % key, value)
    return resource


def create_substituted(cls: type, name: str, resource: Document, *args: Any, **kwargs: Any) -> models.StateMachine:
    return create(cls, name, substituted(resource), *args, **kwargs)


def update_substituted(
    cls: type, original_resource: models.StateMachine, new_resource_name: str, cloudformation_json: Document, **kwargs: Any
) -> models.StateMachine:
    return update(cls, original_resource, new_resource_name, substituted(cloudformation_json), **kwargs)


models.StateMachine.create_from_cloudformation_json = classmethod(create_substituted)
models.StateMachine.update_from_cloudformation_json = classmethod(update_substituted)

# Every task builds a client of its own, which is slow.
clients: dict[str, object] = {}
clients_lock = threading.Lock()


def shared_client(service_name: str, **kwargs: Any) -> object:
    with clients_lock:
        if service_name not in clients:
            clients[service_name] = boto3.client(service_name, **kwargs)
        return clients[service_name]


boto_client.boto3 = SimpleNamespace(client=shared_client)


# codebuild:startBuild.sync is missing. This is our reading of AWS, so it is no independent evidence.
def wait_for_build(
    self: StateTaskService,
    env: Environment,
    resource_runtime_part: ResourceRuntimePart,
    normalised_parameters: Document,
    state_credentials: object,
) -> Callable[[], Document | None]:
    client = generic.boto_client_for(region=resource_runtime_part.region, service="codebuild")
    started = env.stack.pop()
    build = started.get("Build") or started["build"]
    build_id = build.get("Id") or build["id"]

    def poll() -> Document | None:
        build = client.batch_get_builds(ids=[build_id])["builds"][0]
        if build["buildStatus"] == "IN_PROGRESS":
            return None
        if build["buildStatus"] == "SUCCEEDED":
            result = {"build": build}
            self._normalise_response(result)
            return result
        details = dict(
            resource="startBuild.sync", resourceType="codebuild", error="States.TaskFailed", cause=sfn.to_json_str(build)
        )
        raise sfn.FailureEventException(
            sfn.FailureEvent(
                env=env,
                error_name=sfn.StatesErrorName(typ=sfn.StatesErrorNameType.StatesTaskFailed),
                event_type=sfn.HistoryEventType.TaskFailed,
                event_details=sfn.EventDetails(taskFailedEventDetails=details),
            )
        )

    return poll


generic._SUPPORTED_INTEGRATION_PATTERNS.add(generic.ResourceCondition.Sync)
generic.StateTaskServiceUnsupported._build_sync_resolver = wait_for_build
from_error = generic.StateTaskServiceUnsupported._from_error


# Step Functions gives this one name to whatever CodeBuild's API has no type for, throttling and 5xx included.
def name_refusal(self: StateTaskService, env: Environment, ex: Exception) -> sfn.FailureEvent:
    if not isinstance(ex, ClientError):
        return from_error(self, env=env, ex=ex)
    name = "CodeBuild.AWSCodeBuildException"
    details = dict(resource="startBuild.sync", resourceType="codebuild", error=name, cause=str(ex))
    return sfn.FailureEvent(
        env=env,
        error_name=CustomErrorName(name),
        event_type=sfn.HistoryEventType.TaskFailed,
        event_details=sfn.EventDetails(taskFailedEventDetails=details),
    )


generic.StateTaskServiceUnsupported._from_error = name_refusal


# Conversion between PascalCase and each API's own casing is stubbed out.
def operation(task: StateTaskService, service: str | None, action: str | None) -> OperationModel:
    model = get_service_model(task._get_boto_service_name(service))
    wanted = task._get_boto_service_action(action)
    return model.operation_model(next(name for name in model.operation_names if xform_name(name) == wanted))


def normalise_parameters(
    self: StateTaskService, parameters: Document, boto_service_name: str | None = None, service_action_name: str | None = None
) -> object:
    return self._to_boto_request(parameters, operation(self, boto_service_name, service_action_name).input_shape)


def normalise_response(
    self: StateTaskService, response: Document, boto_service_name: str | None = None, service_action_name: str | None = None
) -> object:
    return self._from_boto_response(response, operation(self, boto_service_name, service_action_name).output_shape)


StateTaskService._normalise_parameters = normalise_parameters
StateTaskService._normalise_response = normalise_response

# StopExecution leaves an execution that waits on a token running.
stop = Execution.stop


def stop_at_once(self: Execution, *args: Any, **kwargs: Any) -> None:
    stop(self, *args, **kwargs)
    self._get_start_execution_worker_comm()._reflect_execution_status()


Execution.stop = stop_at_once

# The history of a Distributed Map's children is thrown away. Keep it in their parent's.
eval_map, run_children = DistributedIterationComponent._eval_body, DistributedIterationComponent._map_run


def remember_history(self: DistributedIterationComponent, env: Environment) -> None:
    env.parent_history = env.event_manager
    eval_map(self, env)


def share_history(self: DistributedIterationComponent, env: Environment, eval_input: object) -> None:
    env.event_manager = env.parent_history
    run_children(self, env, eval_input)


DistributedIterationComponent._eval_body = remember_history
DistributedIterationComponent._map_run = share_history

# A target without a transformer gets the event through a template, which loses its account and can break its JSON.
transform = EventTemplateParser.parse


def whole_event(input_template: str | None, input_paths_map: Document, event: Document) -> Document:
    return transform(input_template, input_paths_map, event) if input_template else dict(event)


EventTemplateParser.parse = staticmethod(whole_event)

# A schedule's rule has no pattern, and so is taken to match every event.
send_to_targets = Rule.send_to_targets


def send_if_patterned(self: Rule, *args: Any, **kwargs: Any) -> None:
    if not self.scheduled_expression:
        send_to_targets(self, *args, **kwargs)


Rule.send_to_targets = send_if_patterned

# Requests run in threads, and a condition is not checked together with its write.
table_lock = threading.Lock()
call_action = DynamoHandler.call_action


def call_alone(self: DynamoHandler) -> object:
    with table_lock:
        return call_action(self)


DynamoHandler.call_action = call_alone


# A transaction deep-copies its table for each of its parts. A Put replaces an item whole, so the items can be shared.
def copy_table(self: dynamodb.Table, memo: object) -> dynamodb.Table:
    table = copy.copy(self)
    table.items = defaultdict(dict, {key: dict(partition) for key, partition in self.items.items()})
    return table


dynamodb.Table.__deepcopy__ = copy_table

# ClientRequestToken is ignored. DynamoDB answers the repeat of a transaction that succeeded, and writes nothing.
transact = DynamoHandler.transact_write_items
transacted: dict[str, object] = {}


def transact_once(self: DynamoHandler) -> object:
    token = self.body["ClientRequestToken"]
    if token not in transacted:
        transacted[token] = transact(self)
    return transacted[token]


DynamoHandler.transact_write_items = transact_once


# CloudFormation makes every key symmetric.
def create_key(cls: type, name: str, resource: Document, account: str, region: str, **kwargs: Any) -> kms.Key:
    properties = resource["Properties"]
    return kms.kms_backends[account][region].create_key(
        policy=properties["KeyPolicy"],
        key_usage=properties.get("KeyUsage", "ENCRYPT_DECRYPT"),
        key_spec=properties.get("KeySpec", "SYMMETRIC_DEFAULT"),
        description=properties.get("Description"),
        tags=[],
    )


kms.Key.create_from_cloudformation_json = classmethod(create_key)
sign = KmsResponse.sign


# Sign hashes the message even when it is a digest already.
def sign_digest(self: KmsResponse) -> str:
    answer = json.loads(sign(self))
    if (self._get_param("MessageType"), answer["SigningAlgorithm"]) == ("DIGEST", "RSASSA_PKCS1_V1_5_SHA_256"):
        key = self.kms_backend.describe_key(answer["KeyId"]).private_key.private_key
        signature = key.sign(self._get_param("Message"), padding.PKCS1v15(), utils.Prehashed(hashes.SHA256()))
        answer["Signature"] = base64.b64encode(signature).decode()
    return json.dumps(answer)


KmsResponse.sign = sign_digest

main()
