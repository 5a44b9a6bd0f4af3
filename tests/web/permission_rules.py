"""The actors that each route admits. Every new route needs a row in ``RULES``."""

# The owner is a researcher. They own everything, and share their dataset with the colleague.
# The device is a device's token on the owner's account, which opens no page.
# The owner, the teammate (a clinician) and the team's device form a team.
NOBODY = set()
ADMIN = {"admin"}
OWNER = {"owner"}
EDITORS = OWNER | ADMIN
READERS = EDITORS | {"colleague"}
RESEARCHERS = READERS | {"outsider"}
TEAMMATE = {"teammate"}
TEAM = OWNER | TEAMMATE
TEAM_DEVICE = {"team_device"}
USERS = RESEARCHERS | TEAMMATE | {"clinician"}
TOKENS = USERS | TEAM_DEVICE | {"device"}
ANYONE = TOKENS | {"anonymous"}

#: The allowed actors, the `Scenario` attribute that ``pk`` or ``id`` refers to, app and routes.
RULES = [
    (ANYONE, None, "", "healthz"),
    (USERS, None, "", "home notifications"),
    (ANYONE, None, "accounts", "sign_in sign_out"),
    (NOBODY, None, "accounts", "setup choose_password"),  # without the one-time token
    (NOBODY, None, "accounts", "second_factor"),  # without a pending sign-in
    (NOBODY, None, "accounts", "oidc_start oidc_callback oidc_link"),  # without a provider
    (NOBODY, None, "", "metrics"),  # without its token
    (USERS, None, "accounts", "account email totp"),
    (READERS, "job", "jobs", "progress"),
    (EDITORS, "job", "jobs", "cancel retry"),
    (USERS, None, "uploads", "begin"),
    (OWNER, "upload", "uploads", "chunk"),
    (RESEARCHERS, None, "datasets", "list create"),
    (READERS, "dataset", "datasets", "detail images labels audit audit_issue files edits"),
    (READERS, "dataset", "datasets", "thumbnail full"),
    (EDITORS, "dataset", "datasets", "manage uncut add_files rename share delete"),
    (EDITORS, "dataset", "datasets", "edit_reading edit_columns edit_margins edit_class"),
    (EDITORS, "dataset", "datasets", "edit_images edit_audit_issue"),
    (EDITORS, "dataset", "datasets", "undo discard_tables edit_source edit_ambiguity"),
    (EDITORS, "dataset", "datasets", "edit_table edit_column"),
    (EDITORS, "dataset", "datasets", "share_labelling"),
    (EDITORS, "dataset", "labelling", "label save queue classes"),
    (READERS, "dataset", "labelling", "export"),
    (READERS, "dataset", "labelling", "map map_positions map_colouring map_sprites map_selection"),
    (READERS, "dataset", "labelling", "map_review label_errors label_errors_csv"),
    (EDITORS, "dataset", "labelling", "decide_label_error"),
    (READERS, "dataset", "api", "list_label_errors"),
    (EDITORS, "dataset", "api", "decide_label_error"),
    (EDITORS, "dataset", "api", "save_labels edit_classes request_label_queue"),
    (READERS, "dataset", "api", "list_labels download_labels"),
    (EDITORS, "dataset", "erasure", "margins patient"),
    (RESEARCHERS, None, "runs", "list example"),
    (READERS, "dataset", "runs", "train customise"),
    (READERS, None, "runs", "compare comparison_figure"),
    (READERS, "run", "runs", "detail test confidence images method part figure"),
    (READERS, "run", "runs", "downloads file prepare paper_protocol paper_protocol_file"),
    (EDITORS, "run", "runs", "delete rename"),
    (RESEARCHERS, None, "experiments", "list"),
    (READERS, "dataset", "experiments", "new"),
    (READERS, "experiment", "experiments", "detail figure download"),
    (EDITORS, "experiment", "experiments", "delete"),
    (EDITORS, "draft", "runs", "evaluate"),
    (READERS, "evaluation", "runs", "evaluation"),
    (EDITORS, "evaluation", "runs", "delete_evaluation answer_evaluation"),
    (EDITORS, "draft", "adaptation", "choose prepare"),
    (OWNER, "batch", "adaptation", "copy_batch"),
    (EDITORS, None, "api", "create_adaptation"),
    (USERS, None, "registry", "list"),
    (EDITORS, "draft", "registry", "version target_error screening describe delete"),
    (ADMIN, None, "registry", "import"),
    (ADMIN, "draft", "registry", "approve retire roll_back move export"),
    (USERS, None, "predictions", "home preview history history_csv new_batch"),
    (EDITORS, None, "predictions", "choose_model"),
    (OWNER, "case", "predictions", "case image thumbnail heat_map similar review boxes delete"),
    (OWNER, "case", "predictions", "complete_specimen fhir"),
    (NOBODY, "case", "predictions", "sign_off withdraw_sign_off"),
    (OWNER, "case", "predictions", "classified_image review_object"),
    (OWNER, "case", "contributions", "withdraw"),
    (USERS, None, "contributions", "list new"),
    (EDITORS, "dataset", "contributions", "policy"),
    (EDITORS, "dataset", "api", "set_contributors"),
    (USERS, None, "api", "list_contribution_targets withdraw_contributions"),
    (EDITORS, None, "api", "create_contribution"),
    (OWNER, "case", "api", "review_object"),
    (EDITORS, "draft", "runs", "compare_versions"),
    (EDITORS, "draft", "api", "create_comparison"),
    (EDITORS, "comparison", "api", "get_comparison"),
    (OWNER, "batch", "predictions", "batch batch_csv delete_batch"),
    (
        ADMIN,
        None,
        "administration",
        "home disk audit audit_csv backbone policy retention users tokens",
    ),
    (ADMIN, "user", "administration", "user change_user password_link reset_totp transfer"),
    (ADMIN, None, "administration", "teams"),
    (ADMIN, "team", "administration", "team delete_team add_device add_webhook"),
    (ADMIN, "team_device", "administration", "device_token"),
    (ADMIN, "webhook", "administration", "retry_webhook delete_webhook"),
    (USERS, None, "administration", "own_tokens"),
    (EDITORS, "token", "administration", "revoke_token"),
    (ANYONE, None, "api", "openapi-json openapi-view"),
    (NOBODY, None, "api", "api-root"),
    (TOKENS, None, "api", "list_datasets list_runs list_models list_methods list_predictions"),
    (TOKENS, None, "api", "summarise_specimen complete_specimen"),
    (RESEARCHERS, None, "api", "create_dataset"),
    (READERS, "dataset", "api", "get_dataset"),
    (EDITORS, "dataset", "api", "remove_dataset resolve_dataset"),
    (READERS, None, "api", "create_run"),
    (READERS, "run", "api", "get_run get_paper_protocol get_paper_protocol_file"),
    (READERS, "run", "api", "request_package get_package download_package"),
    (READERS, "run", "runs", "analyses analysis_file"),
    (READERS, "evaluation", "runs", "evaluation_analyses evaluation_images"),
    (NOBODY, "evaluation", "runs", "evaluation_file"),  # without predictions; see test_analyses.py
    (READERS, "run", "api", "get_run_analyses get_run_analysis_file"),
    (EDITORS, "run", "api", "update_run_analyses"),
    (EDITORS, None, "api", "create_validation"),
    (READERS, "evaluation", "api", "get_validation"),
    (EDITORS, "evaluation", "api", "resolve_validation update_validation_analyses"),
    (NOBODY, "evaluation", "api", "get_validation_file"),
    (EDITORS, "run", "api", "cancel_run rename_run"),
    (TOKENS, None, "api", "list_experiments"),
    (READERS, None, "api", "create_experiment"),
    (READERS, "experiment", "api", "get_experiment download_experiment"),
    (EDITORS, "experiment", "api", "cancel_experiment delete_experiment"),
    (EDITORS, "draft", "api", "get_model list_screening_points create_screening_version"),
    (ADMIN, "draft", "api", "approve_model retire_model"),
    (EDITORS, None, "api", "create_prediction"),
    (OWNER, "case", "api", "get_prediction remove_prediction replace_boxes get_heat_map"),
    (OWNER, "case", "api", "get_diagnostic_report review_prediction"),
    (NOBODY, "case", "api", "sign_off_prediction withdraw_sign_off"),
    (TOKENS, None, "api", "list_case_changes list_specimen_changes"),
]
#: The same for the routes of a case or a batch, if the owner submitted it to the team.
TEAM_RULES = [
    (TEAM, "team_case", "predictions", "case image thumbnail heat_map review boxes delete"),
    (TEAM, "team_case", "predictions", "complete_specimen fhir"),
    (OWNER, "team_case", "predictions", "similar"),  # it shows the owner's dataset
    (TEAMMATE, "team_case", "predictions", "sign_off withdraw_sign_off"),
    (TEAM, "team_case", "predictions", "classified_image review_object"),
    (TEAM, "team_case", "contributions", "withdraw"),
    (TEAM, "team_case", "api", "review_object"),
    (TEAM, "team_batch", "predictions", "batch batch_csv delete_batch"),
    (OWNER, "team_batch", "adaptation", "copy_batch"),  # the teammate may not train
    (TEAM | TEAM_DEVICE, "team_case", "api", "get_prediction get_heat_map get_diagnostic_report"),
    (TEAM, "team_case", "api", "remove_prediction replace_boxes review_prediction"),
    (TEAMMATE, "team_case", "api", "sign_off_prediction withdraw_sign_off"),
]
EXPECTED, TEAM_EXPECTED = (
    {
        f"{app}:{name}".lstrip(":"): (actors, subject)
        for actors, subject, app, names in rules
        for name in names.split()
    }
    for rules in (RULES, TEAM_RULES)
)
